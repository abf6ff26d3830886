"""One module per command. Parameters are named as in the Python function, to which `run_command` forwards them."""
