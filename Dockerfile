FROM python:3.14-slim

WORKDIR /opt/streamfit
COPY pyproject.toml README.md LICENSE ./
COPY stream stream
COPY adapters adapters
RUN pip install --no-cache-dir '.[avro]'
COPY scripts/simulate-feed /usr/local/bin/

RUN useradd --create-home streamfit && install -d -o streamfit /data
USER streamfit
WORKDIR /data
# Compiled kernels are kept with the state, so a new container starts warm.
ENV NUMBA_CACHE_DIR=/data/kernels

ENTRYPOINT ["streamfit"]
CMD ["--help"]
