# tunelock's flows on a work pool of your own server or Prefect Cloud. See docs/topics/prefect.md.
#
#   prefect deploy --prefect-file deployments/prefect.yaml --all
name: tunelock

# The worker imports the installed package, so there is no code to build, push or pull.
build: []
push: []
pull: []

definitions:
  pool: &pool
    name: tunelock
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: team
    entrypoint: tunelock.flows.training.train
    work_pool: *pool

  - name: team
    entrypoint: tunelock.flows.evaluating.evaluate
    work_pool: *pool

  - name: team
    entrypoint: tunelock.flows.sweeping.sweep
    work_pool: *pool

  - name: team
    entrypoint: tunelock.flows.nightly.smoke
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    parameters:
      # Name your own spec, then turn the schedule on.
      spec: s3://my-bucket/specs/nightly/spec.yaml
    schedules:
      - {cron: "0 3 * * *", timezone: UTC, active: false}

  - name: team
    entrypoint: tunelock.flows.reconciling.reconcile
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    parameters:
      # Name the team's stores, so that runs from anyone's laptop are picked up too.
      stores: []
    schedules:
      - {interval: 600}
