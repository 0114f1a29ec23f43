"""Parts that several methods use. No method imports another."""
