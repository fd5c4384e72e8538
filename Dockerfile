# The CUDA 12.6 wheel still supports the V100, and brings its own CUDA libraries, so a slim base is enough.
# Another base needs Python 3.11 to 3.14, a pip that may install, and useradd.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

ENV PYTHONUNBUFFERED=1 \
    STOCKLSTM_CACHE=/work/runs/cache \
    NUMBA_CACHE_DIR=/work/runs/cache/kernels \
    MPLCONFIGDIR=/tmp/matplotlib \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN pip install --no-cache-dir --upgrade pip

ARG TORCH_BUILD=cu126
# pip's arguments for torch. Give others to take it from a mirror or from a wheel.
ARG TORCH_SOURCE="torch==2.13.0+${TORCH_BUILD} --index-url https://download.pytorch.org/whl/${TORCH_BUILD}"
RUN pip install --no-cache-dir ${TORCH_SOURCE}

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY configs /src/configs
COPY stocklstm /src/stocklstm
RUN pip install --no-cache-dir -c /src/constraints.txt /src \
    && useradd --create-home --uid 1000 stocklstm \
    && install -d -o stocklstm /work /work/data /work/runs

USER 1000
WORKDIR /work
VOLUME ["/work/data", "/work/runs"]
ENTRYPOINT ["stocklstm"]
CMD ["fit", "--config", "configs/v100.yaml"]
