# One image for every service and for the command line. The two bases must have the same Python at the same path.
ARG BUILD_IMAGE=python:3.11.13-bookworm
ARG BASE_IMAGE=python:3.11.13-slim-bookworm

FROM ${BUILD_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/moorline \
 && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >needs.txt \
 && /opt/moorline/bin/pip install --quiet -r needs.txt
COPY . .
RUN /opt/moorline/bin/pip install --quiet --no-deps . \
 && /opt/moorline/bin/pip uninstall --quiet --yes pip setuptools \
 && cc -O2 -static -s -o /opt/moorline/bin/moorline-hook services/node-driver/moorline_node_driver/hook/moorline-hook.c \
 && cp scripts/probe /opt/moorline/bin/moorline-probe && chmod 755 /opt/moorline/bin/moorline-probe \
 && ln -s /opt/moorline/lib/python3.*/site-packages/moorline_cli/demo_files /opt/moorline/demo

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=moorline org.opencontainers.image.licenses=Apache-2.0
RUN echo 'moorline:x:65532:65532::/var/lib/moorline:/bin/false' >>/etc/passwd \
 && echo 'moorline:x:65532:' >>/etc/group \
 && mkdir -p /var/lib/moorline \
 && chown 65532:65532 /var/lib/moorline
COPY --from=build /opt/moorline /opt/moorline
ENV PATH=/opt/moorline/bin:/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin
# Only the node driver's DaemonSet overrides this.
USER 65532:65532
ENTRYPOINT ["moorline"]
CMD ["--help"]
