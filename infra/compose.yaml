# A standalone cluster with two workers. Only the master's web page is published, on loopback.
#     docker compose --file infra/compose.yaml up --detach
#     docker compose --file infra/compose.yaml run --rm submit /opt/hvacf/jobs/run.py --warehouse s3a://... ...
x-node: &node
  image: hvacf
  build: { context: .., dockerfile: infra/Dockerfile }
  environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL]

services:
  master:
    <<: *node
    command: spark-class org.apache.spark.deploy.master.Master --host master
    ports: ["127.0.0.1:8080:8080"]
  worker:
    <<: *node
    command: spark-class org.apache.spark.deploy.worker.Worker spark://master:7077 --cores 2 --memory 4g
    depends_on: [master]
    deploy: { replicas: 2 }
  submit:
    <<: *node
    profiles: [submit]
    hostname: submit
    entrypoint:
      - sh
      - -c
      - >-
        exec spark-submit --master spark://master:7077 --conf spark.driver.host="$$(hostname -i)"
        --packages org.apache.hadoop:hadoop-aws:3.5.0 "$$@"
      - --
