# One image for the driver, standalone workers and Kubernetes executors. From the project's root:
#     docker build --file infra/Dockerfile --tag hvacf .
FROM python:3.14-slim-trixie

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential openjdk-25-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 185 hvacf

WORKDIR /opt/hvacf
COPY . .
RUN UV_NO_CACHE=1 make horovod

ENV PATH=/opt/hvacf/.venv/bin:$PATH \
    PYSPARK_PYTHON=/opt/hvacf/.venv/bin/python \
    SPARK_HOME=/opt/hvacf/.venv/lib/python3.14/site-packages/pyspark
USER 185
WORKDIR /home/hvacf
# Downloads the Inception weights into the image.
RUN hvacf doctor
ENTRYPOINT ["/opt/hvacf/infra/kubernetes/entrypoint.sh"]
CMD ["hvacf", "--help"]
