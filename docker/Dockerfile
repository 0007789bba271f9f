# From the repository's root: docker build -f docker/Dockerfile -t thetahat .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY kernels kernels
COPY service service
COPY clients clients
RUN python -m venv /opt/thetahat && /opt/thetahat/bin/pip install --no-cache-dir '.[can,logs,mdf,mqtt,nats]'

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home thetahat && install -d -m 700 -o thetahat -g thetahat /data
COPY --from=build /opt/thetahat /opt/thetahat
# Kernels are compiled for the processor that runs them, so that happens on the first start, into the volume.
# An uploaded log of some gigabytes waits there too.
ENV PATH=/opt/thetahat/bin:$PATH \
    THETAHAT_HOST=0.0.0.0 \
    THETAHAT_DATA_DIR=/data \
    THETAHAT_CACHE_DIR=/data/kernels \
    TMPDIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('THETAHAT_PORT') or 8000)); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["thetahat"]
CMD ["serve"]
