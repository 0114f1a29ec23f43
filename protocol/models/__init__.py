"""The chat client, its reply store and the embedded server."""
