def process_weights_after_loading(model):
    pass
