# From the repository's root: docker build -f deploy/docker/Dockerfile -t imbframe .
FROM python:3.15-slim-trixie AS base
# numba keys its cache by CPU. Naming one makes the kernels built here fit every machine.
ARG CPU=generic
ENV PATH=/opt/imbframe/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES=""

FROM base AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/imbframe \
    UV_COMPILE_BYTECODE=1 \
    UV_PYTHON_DOWNLOADS=never
RUN pip install --no-cache-dir "uv>=0.14"
WORKDIR /src
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --extra protobuf --extra registry --no-install-project
COPY imbframe imbframe
RUN uv sync --frozen --no-dev --extra protobuf --extra registry --no-editable
COPY deploy/docker/compile_kernels.py ./
# -P keeps /src off the path, since the cache is also keyed by where the package lies.
RUN NUMBA_CACHE_DIR=/opt/imbframe/kernels python -P compile_kernels.py
COPY --chmod=755 deploy/docker/entrypoint /opt/imbframe/bin/entrypoint

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp imbframe \
    && install -d -o imbframe -g imbframe -m 700 /var/lib/imbframe
COPY --from=build /opt/imbframe /opt/imbframe
ENV NUMBA_CACHE_DIR=/tmp/kernels \
    IMBFRAME_STATE=/var/lib/imbframe \
    IMBFRAME_METRICS_HOST=0.0.0.0
USER 10001:10001
EXPOSE 9747
HEALTHCHECK --start-period=60s --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9747); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["entrypoint"]
CMD ["run"]
