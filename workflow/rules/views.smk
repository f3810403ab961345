rule publish:
    """Publishes the finished results under results/<name>/, as links into the store."""
    input:
        get_marker_paths(job_table.published_keys),
    output:
        f"{RESULTS}/.published-{{plan}}",
    log:
        f"{STORE}/plans/{{plan}}.log",
    wildcard_constraints:
        plan=job_table.fingerprint,
    conda:
        ENVIRONMENT
    localrule: True
    params:
        job=job_table.get_view_json("publish"),
    shell:
        RUN_JOB


rule show:
    """Makes one file of results/<name>/ a target."""
    input:
        get_producer_inputs,
    output:
        update(f"{RESULTS}/{{file}}"),
    log:
        f"{STORE}/plans/show/{{file}}.log",
    wildcard_constraints:
        file=job_table.get_target_pattern(),
    conda:
        ENVIRONMENT
    localrule: True
    params:
        job=job_table.get_view_json("publish"),
    shell:
        RUN_JOB


rule comparison:
    """Writes the comparison report, with its tables and figures as files. The previous report stays until it is replaced."""
    input:
        PUBLISHED_MARKER,
    output:
        report(update(f"{REPORTS}/index.html"), category="Comparison"),
        report(update(f"{REPORTS}/metrics.csv"), category="Comparison"),
    log:
        f"{RESULTS}/report.log",
    benchmark:
        f"{RESULTS}/report.tsv"
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        job=job_table.get_view_json("report"),
    shell:
        RUN_JOB


rule export:
    """Makes one table or figure of the report a target."""
    input:
        f"{REPORTS}/index.html",
    output:
        update(f"{REPORTS}/{{file}}"),
    log:
        f"{STORE}/plans/export/{job_table.name}/{{file}}.log",
    wildcard_constraints:
        file="(tables|figures)/[^/]+",
    conda:
        ENVIRONMENT
    localrule: True
    params:
        job=get_export_json,
    shell:
        RUN_JOB


rule track:
    """Copies the finished runs and the report into MLflow, from the submitting host alone."""
    input:
        f"{REPORTS}/index.html",
    output:
        f"{RESULTS}/mlflow.json",
    log:
        f"{RESULTS}/mlflow.log",
    benchmark:
        f"{RESULTS}/mlflow.tsv"
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        job=job_table.get_view_json("track"),
        destination=hash_destination(),
    shell:
        RUN_JOB
