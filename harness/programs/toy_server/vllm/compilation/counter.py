from types import SimpleNamespace

compilation_counter = SimpleNamespace(num_aot_artifacts_loaded=0, num_aot_artifacts_saved=0)
