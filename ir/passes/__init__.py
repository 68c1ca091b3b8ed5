"""Passes. Each file has one public function; `pipeline` lists them in order."""
