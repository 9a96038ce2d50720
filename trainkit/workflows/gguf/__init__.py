"""`trainkit export --format gguf`: a chat model for llama.cpp and Ollama."""
