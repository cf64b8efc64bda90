import toy_http


def application(config, worker):
    return toy_http.Application(vllm_config=config, worker=worker)


def validate_parsed_serve_args(arguments):
    pass


def setup_server(arguments):
    return toy_http.bind()


async def serve_http(app, sock):
    await toy_http.serve(app, sock)
