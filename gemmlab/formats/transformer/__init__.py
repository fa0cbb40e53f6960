"""The GEMMs in one forward pass of a language model, from its Hugging Face config.json."""
