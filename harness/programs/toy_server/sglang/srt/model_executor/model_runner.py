import toy_engine as toy
from sglang.srt.model_loader.loader import DefaultModelLoader
from toy_worker import ToyWorker, models


class ModelRunner(ToyWorker):
    """With TOY_LATE_WEIGHTS it loads its weights after its warm-up."""

    startup_weight_load = toy.setting("TOY_LATE_WEIGHTS")

    def load_model(self):
        if not self.startup_weight_load:
            self._load()

    def finalize_startup_weight_load(self):
        self._load()
        self.startup_weight_load = None

    def _load(self):
        toy.load_weights(self.fault)
        with models() as loaded:
            for model in loaded:
                DefaultModelLoader.postprocess_weights(model)
