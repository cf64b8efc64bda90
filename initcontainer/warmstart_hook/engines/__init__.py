"""One folder for each inference engine, and the code that they share. See `warmstart_hook.adapter`."""
