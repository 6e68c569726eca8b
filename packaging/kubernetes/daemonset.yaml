# Runs alloctraced on every node. docs/kubernetes.md has the steps, and makes the namespace and the
# Secret that this needs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: alloctrace
  namespace: alloctrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: alloctrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: alloctrace
    spec:
      # To see the node's processes. Their programs, the runtime's files and the cgroups are reached
      # through /proc, so nothing of the node is mounted for them.
      hostPID: true
      # It never talks to the API server.
      automountServiceAccountToken: false
      # It has to outlive the pods whose deaths it explains.
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: alloctrace
          image: localhost/alloctrace:0.1.0
          args:
            - alloctraced
            - --listen=[::]:9747 # IPv4 too; on a kernel without IPv6, write :9747
            - --listen-token-file=/etc/alloctrace-token/token
          ports:
            - name: http
              containerPort: 9747
          readinessProbe:
            tcpSocket:
              port: http
          resources:
            requests:
              cpu: 20m
              memory: 192Mi
            limits:
              # The agent's memory cap, the BPF maps and a worker that is reading large debug files.
              memory: 2Gi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # Under any filter it could not read another's, and would hook no process that has one.
            seccompProfile:
              type: Unconfined
            # The default forbids mounting, and reading other profiles' processes. Before Kubernetes
            # 1.30, use the annotation container.apparmor.security.beta.kubernetes.io/alloctrace.
            appArmorProfile:
              type: Unconfined
            # SELinux keeps other types from BPF and from other containers.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop:
                - ALL
              add:
                - SYS_ADMIN # BPF, uprobes, a private tracefs and the node's cgroup namespace
                - SYS_PTRACE # other processes' /proc entries, and stopping one to hook it
                - DAC_OVERRIDE # other users' program files, and /proc/PID/mem for the hooks
                - SYS_CHROOT # holding a container's file without keeping its mount busy
                - SYS_NICE # the real-time thread without which there are no allocator probes
                - IPC_LOCK # its rings, and keeping its code in RAM while the node is short of memory
                - SETUID # the ELF worker runs as nobody
                - SETGID # the same
                - KILL # ending that worker
          volumeMounts:
            - name: dumps
              mountPath: /var/lib/alloctrace
            - name: socket
              mountPath: /run/alloctrace
            - name: token
              mountPath: /etc/alloctrace-token
              readOnly: true
            - name: config
              mountPath: /etc/alloctrace
              readOnly: true
      volumes:
        # On the node, so that dumps outlast the pod.
        - name: dumps
          hostPath:
            path: /var/lib/alloctrace
            type: DirectoryOrCreate
        - name: socket
          emptyDir: {}
        - name: token
          secret:
            secretName: alloctrace
            defaultMode: 0400
        - name: config
          configMap:
            name: alloctrace
            optional: true
---
# GKE admits the priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: alloctrace
  namespace: alloctrace
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
