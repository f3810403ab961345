# One rule for each stage whose results are stored. Its only output is a marker beside them.
for stage in [name for name, spec in STAGES.items() if not spec.view_rule]:

    rule:
        name:
            stage
        input:
            get_inputs(stage),
        output:
            f"{STORE}/{stage}/{{job}}/{MARKER_FILE}",
        log:
            f"{STORE}/{stage}/{{job}}/{LOG_FILE}",
        wildcard_constraints:
            job=job_table.get_job_pattern(stage),
        conda:
            ENVIRONMENT
        localrule: STAGES[stage].is_local
        priority: STAGES[stage].priority
        threads: get_request(stage, "threads")
        resources:
            mem_mb=get_growing_request(stage, "memory_mb"),
            runtime=get_growing_request(stage, "runtime_minutes"),
            gpu=get_request(stage, "gpu_count"),
        params:
            job=get_job_json(stage),
        shell:
            RUN_JOB
