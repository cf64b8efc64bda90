class DefaultModelLoader:
    @staticmethod
    def postprocess_weights(model):
        pass
