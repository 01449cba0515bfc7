"""What a run keeps and starts from: its folder, data sets, first policy and logs."""
