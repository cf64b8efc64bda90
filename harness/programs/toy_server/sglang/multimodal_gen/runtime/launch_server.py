def launch_server():
    pass


def dispatch_launch():
    launch_server()
