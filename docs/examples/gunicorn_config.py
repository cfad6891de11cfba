"""gunicorn's settings for flask_app.py: each worker has a pool, until it is told to stop."""

import signal

workers = 2
threads = 8  # an open stream holds one


def post_worker_init(worker):
    import flask_app

    def stop(*args):
        worker.handle_exit(*args)
        flask_app.shut_down()  # without this, open streams have until `graceful_timeout`

    flask_app.start_up()
    signal.signal(signal.SIGTERM, stop)


def worker_exit(server, worker):
    import flask_app

    flask_app.shut_down()
