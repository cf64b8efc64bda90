"""One folder for each inference engine. See `warmstart_hook.adapter`."""
