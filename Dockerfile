# Any Debian-like base with Python 3.11 and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

# hadolint ignore=DL3006
FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/venv/bin:$PATH \
    LANG=C.UTF-8 \
    TEMPLATEFLOW_HOME=/opt/petquant/templateflow \
    BIDS_PETQUANT_KERNELS=/opt/petquant/kernels

FROM base AS builder
ARG PIP_CERT
COPY requirements.txt /source/
# The libraries' own tests are a fifth of their size. Bytecode is compiled now, because it cannot be
# written later, and is never checked against times, which conversion to a .sif may change.
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-compile --no-deps -r /source/requirements.txt \
    && for library in networkx nilearn pandas scipy sklearn; do \
           find /opt/venv/lib -type d -path "*/site-packages/$library/*" -name tests -prune \
               -exec rm -r {} + ; \
       done \
    && python -m compileall -qq -j0 --invalidation-mode unchecked-hash /opt/venv/lib
COPY . /source
# The atlas comes from a folder templateflow/ beside this file if there is one, else from the network.
RUN pip install --no-cache-dir --no-compile --no-deps /source \
    && pip check \
    && python -m compileall -q --invalidation-mode unchecked-hash \
           /opt/venv/lib/python*/site-packages/bids_petquant \
    && mkdir /opt/petquant \
    && if [ -d /source/templateflow ]; then cp -r /source/templateflow /opt/petquant/; fi \
    && python /source/scripts/prepare_image.py \
    && chmod -R u=rwX,go=rX /opt/petquant

FROM base
LABEL org.opencontainers.image.title="bids-petquant" \
      org.opencontainers.image.description="Kinetic modelling of dynamic brain PET" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=builder /opt /opt
# Apptainer lets the host's variables in, unless the image sets them.
ENV PYTHONPATH="" \
    PYTHONHOME=""
ENTRYPOINT ["bids-petquant"]
CMD ["--help"]
