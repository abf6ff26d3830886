"""One module per public function: it checks arguments, calls lower packages and builds the result."""
