"""Any game as an OpenEnv environment, and as a page to play in."""

import sys

# OpenEnv does without its Gradio interface where that cannot be imported. Gradio is not used here, takes many seconds
# to load, and reports usage.
sys.modules.setdefault("openenv.core.env_server.web_interface", None)  # type: ignore[arg-type]
