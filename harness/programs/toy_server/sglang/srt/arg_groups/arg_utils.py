def namespace_of(arguments):
    return {"port": "serving"}
