apiVersion: batch/v1
kind: Job
metadata:
  name: stampede
spec:
  completionMode: Indexed
  completions: {{ shards }}
  parallelism: {{ shards }}
  # A shard that ran again would be late. One that fails must not end the others, whose logs would go with them.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: {{ deadline }}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {job-name: stampede}
      containers:
        - name: shard
          image: {{ image }}
          args:
{%- for argument in arguments %}
            - {{ argument }}
{%- endfor %}
          env:
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
{%- for variable, key in variables %}
            - name: "{{ variable }}"
              valueFrom:
                secretKeyRef: {name: stampede, key: {{ key }}}
{%- endfor %}
          # No CPU limit: a throttled generator sends late.
          resources:
            requests: {cpu: "1", memory: {{ memory_mb }}Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
{%- if mounts_files %}
            - {name: files, mountPath: /secret, readOnly: true}
{%- endif %}
      volumes:
        - {name: scratch, emptyDir: {}}
{%- if mounts_files %}
        - {name: files, secret: {secretName: stampede}}
{%- endif %}
