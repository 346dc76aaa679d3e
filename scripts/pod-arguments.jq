# The arguments of a pod's container, one a line, with each $(VARIABLE) expanded. $secret is its Secret.
.metadata.annotations as $annotations
| .spec.containers[0]
| (.env | map({key: .name, value: (.valueFrom |
    if .secretKeyRef then $secret.data[.secretKeyRef.key] | @base64d
    else $annotations[.fieldRef.fieldPath | split("'")[1]] end)}) | from_entries) as $variables
| .args[]
| gsub("\\$\\((?<name>\\w+)\\)"; $variables[.name])
