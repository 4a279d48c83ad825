# For teams that run Prefect work pools; `shardwise serve` needs none of this. See docs/deployment.md.
name: shardwise

# The default suits workers that share this folder. Others need a git_clone step, or an image.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: nightly
    entrypoint: examples/nightly.py:curate
    concurrency_limit: 1
    schedules:
      - cron: 0 2 * * *
        timezone: UTC
    work_pool:
      name: shardwise
      job_variables:
        working_dir: "{{ $PWD }}"
