#!/usr/bin/env bash
# A Spark standalone master and its workers on this machine, on loopback, until Ctrl-C.
#     WORKERS=2 CORES=1 MEMORY=2g PORT=7077 infra/spark-cluster.sh
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
export PATH="$project/.venv/bin:$PATH" SPARK_LOCAL_IP=127.0.0.1
export SPARK_MASTER_OPTS=-Dspark.master.rest.enabled=false SPARK_DAEMON_MEMORY=512m
port=${PORT:-7077}
scratch=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -rf "$scratch"' EXIT

spark-class org.apache.spark.deploy.master.Master --host 127.0.0.1 --port "$port" --webui-port 0 &
for worker in $(seq "${WORKERS:-2}"); do
    spark-class org.apache.spark.deploy.worker.Worker "spark://127.0.0.1:$port" --host 127.0.0.1 --webui-port 0 \
        --cores "${CORES:-1}" --memory "${MEMORY:-2g}" --work-dir "$scratch/$worker" &
done
echo "Submit with --master spark://127.0.0.1:$port"
wait
