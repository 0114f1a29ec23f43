"""TeamTune's speed, measured through its real commands against a scripted server."""
