"""The facts that ship with llmplan (GPUs, models, prices, runs), and the loaders that lay a site's own over them."""
