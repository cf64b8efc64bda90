# The tests' engine image. Like many vLLM images, it has a PYTHONPATH and a sitecustomize of its own.
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}
RUN mkdir /opt/extra && echo 'import os; os.environ["IMAGE_SITE"] = "ran"' >/opt/extra/sitecustomize.py
COPY toy_engine.py /opt/
COPY toy_server /opt/toy_server
ENV PYTHONPATH=/opt/extra
CMD ["python3", "/opt/toy_engine.py"]
