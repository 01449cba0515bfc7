"""Text as data: prompt templates, reply forms, the grammar that holds a model to a form, and the tokenizer."""
