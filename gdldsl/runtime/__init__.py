"""The layers. Codegen copies these definitions into generated modules, so they need torch alone."""
