"""Files on other machines: Google Cloud Storage and the Hugging Face hub."""
