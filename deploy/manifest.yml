# This file is linted, but has not been run.
#
#   cf push -f deploy/manifest.yml -p FOLDER --vars-file secrets.yml
#
# FOLDER holds shukei.yaml and a shukei binary built against the stack's glibc or an older one.
applications:
  - name: shukei
    buildpacks: [binary_buildpack]
    # An instance's disk is lost when it restarts, so all state lives in these services.
    env:
      SHUKEI_DATABASE: ((database))  # postgres://user:password@host/database
      SHUKEI_BROKER: ((broker))  # amqp://user:password@a,b,c/vhost
      SHUKEI_STORAGE: ((storage))  # s3://bucket/prefix
      AWS_ENDPOINT: ((s3_endpoint))
      AWS_REGION: ((s3_region))
      AWS_ACCESS_KEY_ID: ((s3_access_key_id))
      AWS_SECRET_ACCESS_KEY: ((s3_secret_access_key))
    processes:
      - type: web
        # Lingering gives the router time to stop sending requests here.
        command: ./shukei serve --roles api --linger 5s
        instances: 2
        memory: 2G
        disk_quota: 2G
        health-check-type: http
        health-check-http-endpoint: /healthz
        readiness-health-check-type: http
        readiness-health-check-http-endpoint: /readyz
      - type: scheduler
        command: ./shukei serve --roles scheduler
        instances: 1
        memory: 1G
        health-check-type: process
      - type: worker
        command: ./shukei serve --roles worker
        instances: 2
        memory: 2G
        disk_quota: 2G
        health-check-type: process
      - type: stream
        command: ./shukei serve --roles stream
        instances: 1
        memory: 2G
        disk_quota: 2G
        health-check-type: process
