# Targets: serve (the default), cuda, train and loadtest. Only train has torch.
ARG PYTHON=python:3.11-slim

FROM ${PYTHON} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY model_export model_export
RUN python -m venv /opt/widerank \
    && /opt/widerank/bin/pip install --constraint constraints.txt '.[s3,grpc,otel]'

FROM build AS build-train
RUN /opt/widerank/bin/pip install --constraint constraints.txt '.[train]'

FROM build AS build-loadtest
RUN /opt/widerank/bin/pip install --constraint constraints.txt '.[loadtest]'

# The two builds of onnxruntime share a folder. The extras bring CUDA's libraries; the host
# supplies the driver.
FROM build AS build-cuda
RUN /opt/widerank/bin/pip uninstall --yes onnxruntime \
    && /opt/widerank/bin/pip install 'onnxruntime-gpu[cuda,cudnn]>=1.31.1,<2'

FROM ${PYTHON} AS base
RUN useradd --uid 10001 --create-home widerank && install -d -o widerank -g widerank /data
ENV PATH=/opt/widerank/bin:$PATH ORT_DISABLE_TELEMETRY=1
USER 10001
WORKDIR /data
ENTRYPOINT ["widerank"]

FROM base AS train
COPY --from=build-train /opt/widerank /opt/widerank
# GKE mounts the GPU's driver here, and leaves it to the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["--help"]

FROM base AS loadtest
COPY --from=build-loadtest /opt/widerank /opt/widerank
COPY --chown=10001 loadtest /app/loadtest
WORKDIR /app
ENTRYPOINT ["locust", "--locustfile", "loadtest/locustfile.py"]

FROM base AS server
ENV WIDERANK_HOST=0.0.0.0 WIDERANK_PORT=8000 WIDERANK_MODELS=/data/models
EXPOSE 8000
# Docker may pass the host's proxy variables to a container. A certificate is not for this address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD no_proxy=127.0.0.1 python -c \
    "import ssl, urllib.request; urllib.request.urlopen( \
    'http${WIDERANK_TLS_CERT:+s}://127.0.0.1:$WIDERANK_PORT/health/ready', \
    context=ssl._create_unverified_context())"
CMD ["serve"]

FROM server AS cuda
COPY --from=build-cuda /opt/widerank /opt/widerank
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV WIDERANK_PROVIDER=cuda

FROM server AS serve
COPY --from=build /opt/widerank /opt/widerank
