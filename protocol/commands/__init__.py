"""The edge: flags and Hydra overrides in, typed objects and exit statuses out."""
