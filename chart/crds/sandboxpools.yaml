apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxpools.glovebox.dev
spec:
  group: glovebox.dev
  names:
    kind: SandboxPool
    plural: sandboxpools
    singular: sandboxpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.runtime
      name: Runtime
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of nodes, and the terms on which their GPUs are leased.
        properties:
          spec:
            description: >-
              A set of nodes, and the terms on which their GPUs are leased. Every field has a
              default.
            properties:
              allocation:
                default: DevicePlugin
                description: What hands the GPUs to guests. `DRA` is experimental.
                enum:
                - DevicePlugin
                - DRA
                type: string
              catalog:
                default:
                  images: []
                  kernels: []
                  mounts: []
                  templates: []
                  tools: []
                description: Named entries, added to the built-in ones.
                properties:
                  images:
                    default: []
                    description: Guest images. One with a built-in name replaces it.
                    items:
                      properties:
                        name:
                          description: What `--image` calls it.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                          type: string
                        reference:
                          description: An OCI image that holds a disk or, for Kata, a container image.
                          maxLength: 512
                          nullable: true
                          pattern: ^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$
                          type: string
                        url:
                          description: A qcow2 or raw cloud image.
                          maxLength: 2048
                          nullable: true
                          pattern: ^(https?|file)://[^\x00-\x20\x7f]+$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of reference, url
                        rule: "[has(self.reference), has(self.url)].exists_one(set, set)"
                    maxItems: 128
                    type: array
                  kernels:
                    default: []
                    description: Kernels, for `create --kernel`.
                    items:
                      properties:
                        args:
                          description: "For a VM: arguments that come before the sandbox's own, such as `root=/dev/vda4`."
                          items:
                            maxLength: 256
                            pattern: ^[A-Za-z0-9_][ !#-&(-\[\]-~]*$
                            type: string
                          maxItems: 32
                          type: array
                        name:
                          description: What `--kernel` calls it.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                          type: string
                        reference:
                          description: "For a VM: an OCI image with `/boot/vmlinuz` and `/boot/initrd.img`."
                          maxLength: 512
                          nullable: true
                          pattern: ^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$
                          type: string
                        runtimeClass:
                          description: "For Kata: the RuntimeClass whose guest has this kernel."
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of reference, runtimeClass
                        rule: "[has(self.reference), has(self.runtimeClass)].exists_one(set, set)"
                    maxItems: 128
                    type: array
                  mounts:
                    default: []
                    description: NFS exports, for `create --mount`.
                    items:
                      properties:
                        mountPath:
                          description: "Where the guest has it. Absent: `/mnt/NAME`."
                          maxLength: 1024
                          minLength: 2
                          nullable: true
                          pattern: ^/[-A-Za-z0-9_.+@/]*$
                          type: string
                        name:
                          description: What `--mount` calls it.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        options:
                          description: More mount options, such as `nconnect=8`.
                          items:
                            maxLength: 64
                            pattern: ^[-A-Za-z0-9_.=:]+$
                            type: string
                          maxItems: 16
                          type: array
                        path:
                          description: The export's path on the server.
                          maxLength: 1024
                          pattern: ^/[-A-Za-z0-9_.+@/]*$
                          type: string
                        server:
                          description: The NFS server's name or address. Guests that mount it may reach its port 2049.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                          type: string
                        writable:
                          default: false
                          description: >-
                            Whether it is mounted for writing. Otherwise it is mounted only if the server
                            exports it read-only.
                          type: boolean
                      required:
                      - name
                      - path
                      - server
                      type: object
                    maxItems: 128
                    type: array
                  templates:
                    default: []
                    description: A team's usual sandboxes, for `create --template`.
                    items:
                      properties:
                        description:
                          description: What it is for, in a line.
                          maxLength: 256
                          type: string
                        name:
                          description: What `--template` calls it.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        spec:
                          default: {}
                          description: >-
                            What a sandbox gets where it does not say. An edit holds for requests that are
                            made after it.
                          properties:
                            cpus:
                              description: Virtual CPUs.
                              format: uint32
                              maximum: 4096.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            disk:
                              description: The size of the root disk.
                              maxLength: 16
                              nullable: true
                              pattern: >-
                                ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                              type: string
                            driver:
                              description: The NVIDIA driver.
                              nullable: true
                              properties:
                                flavor:
                                  description: "Which kernel modules. Absent: `Open`, which needs Turing or later."
                                  enum:
                                  - Open
                                  - Proprietary
                                  - null
                                  nullable: true
                                  type: string
                                moduleOptions:
                                  description: Options for the `nvidia` module, such as `NVreg_EnableGpuFirmware=0`.
                                  items:
                                    maxLength: 256
                                    pattern: ^[A-Za-z0-9_]+=[-A-Za-z0-9_=;:,.+/]+$
                                    type: string
                                  maxItems: 32
                                  type: array
                                profiling:
                                  description: "Whether the guest's user may read GPU counters and use `perf` without sudo. Absent: true."
                                  nullable: true
                                  type: boolean
                                version:
                                  description: >-
                                    A branch such as `580`, an exact version such as `580.65.06`, or `none` to
                                    install nothing.
                                  maxLength: 16
                                  nullable: true
                                  pattern: ^(none|[0-9]{3,4}(\.[0-9]{1,3}){0,2})$
                                  type: string
                              type: object
                            gpus:
                              description: The GPUs.
                              properties:
                                count:
                                  description: How many.
                                  format: uint32
                                  maximum: 64.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                model:
                                  description: Words of the model's name, a PCI id or a resource name.
                                  maxLength: 128
                                  minLength: 1
                                  nullable: true
                                  type: string
                              type: object
                            hostPorts:
                              description: "On one machine: the ports of its loopback that the guest may reach."
                              items:
                                format: uint16
                                maximum: 65535.0
                                minimum: 1.0
                                type: integer
                              maxItems: 64
                              type: array
                            image:
                              description: What to boot.
                              nullable: true
                              properties:
                                name:
                                  description: An entry of the pool's catalogue.
                                  maxLength: 253
                                  nullable: true
                                  pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                                  type: string
                                reference:
                                  description: >-
                                    An OCI image that holds a disk, as KubeVirt's containerDisk does; for Kata, a
                                    container image.
                                  maxLength: 512
                                  nullable: true
                                  pattern: ^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$
                                  type: string
                                url:
                                  description: "A qcow2 or raw cloud image: `http`, `https` or, on one machine, `file`."
                                  maxLength: 2048
                                  nullable: true
                                  pattern: ^(https?|file)://[^\x00-\x20\x7f]+$
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of name, reference, url
                                rule: "[has(self.name), has(self.reference), has(self.url)].exists_one(set, set)"
                            kernel:
                              description: The kernel and its arguments.
                              nullable: true
                              properties:
                                args:
                                  description: >-
                                    Arguments for it, one an item, in ASCII with no quote or backslash. A value may
                                    have blanks.
                                  items:
                                    maxLength: 256
                                    pattern: ^[A-Za-z0-9_][ !#-&(-\[\]-~]*$
                                    type: string
                                  maxItems: 32
                                  type: array
                                name:
                                  description: >-
                                    An entry of the pool's catalogue. With neither this nor `reference`, the
                                    image's own kernel boots.
                                  maxLength: 253
                                  nullable: true
                                  pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                                  type: string
                                reference:
                                  description: >-
                                    An OCI image with `/boot/vmlinuz` and `/boot/initrd.img`, as `glovebox image
                                    push` makes it.
                                  maxLength: 512
                                  nullable: true
                                  pattern: ^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: set at most one of name, reference
                                rule: "!has(self.name) || !has(self.reference)"
                            lease:
                              description: When, and for how long.
                              properties:
                                autoExtend:
                                  description: Whether it extends itself while it is busy and nobody waits.
                                  nullable: true
                                  type: boolean
                                duration:
                                  description: How long.
                                  maxLength: 32
                                  minLength: 2
                                  nullable: true
                                  pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                                  type: string
                                startBetween:
                                  description: The hours in which it may start.
                                  nullable: true
                                  properties:
                                    days:
                                      description: "The days on which they begin. Empty: all."
                                      items:
                                        enum:
                                        - Mon
                                        - Tue
                                        - Wed
                                        - Thu
                                        - Fri
                                        - Sat
                                        - Sun
                                        type: string
                                      maxItems: 7
                                      type: array
                                    from:
                                      description: When the hours begin, such as `08:00`.
                                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                                      type: string
                                    timeZone:
                                      description: A name such as `Europe/Berlin` or `UTC`, or a POSIX rule such as `JST-9`.
                                      maxLength: 64
                                      minLength: 1
                                      pattern: ^[!-~]+$
                                      type: string
                                    to:
                                      description: When they end. Unless it is after `from`, that is on the next day.
                                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                                      type: string
                                  required:
                                  - from
                                  - timeZone
                                  - to
                                  type: object
                              type: object
                            memory:
                              description: The guest's memory.
                              maxLength: 16
                              nullable: true
                              pattern: >-
                                ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                              type: string
                            mounts:
                              description: NFS exports from the pool's catalogue.
                              items:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                                type: string
                              maxItems: 32
                              type: array
                            node:
                              description: The one node that it may run on.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                              type: string
                            pool:
                              description: The pool.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                              type: string
                            tools:
                              description: Tools to install.
                              items:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                                type: string
                              maxItems: 32
                              type: array
                            workspace:
                              description: For a sandbox that has a workspace.
                              properties:
                                keepRoot:
                                  description: Whether the root disk stays with it.
                                  nullable: true
                                  type: boolean
                                size:
                                  description: The size to make it, or to grow it to.
                                  maxLength: 16
                                  nullable: true
                                  pattern: >-
                                    ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                                  type: string
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  tools:
                    default: []
                    description: Tools, for `create --with`. One with a built-in name replaces it.
                    items:
                      properties:
                        name:
                          description: What `--with` calls it.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        packages:
                          description: Packages for apt or dnf.
                          items:
                            maxLength: 128
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.+:~=]*$
                            type: string
                          maxItems: 128
                          type: array
                        script:
                          description: >-
                            Run after them by `sh -e`, as root and with the pool's proxy. Every engineer
                            can read it.
                          maxLength: 16384
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                type: object
              defaults:
                default:
                  cpusPerGPU: 8
                  disk: 100Gi
                  driver:
                    version: "580"
                  image: ubuntu-24.04
                  memoryPerGPU: 64Gi
                description: What a sandbox gets when it does not say.
                properties:
                  cpusPerGPU:
                    default: 8
                    description: >-
                      CPUs for each GPU, and at most a GPU's share of its node. A sandbox without
                      GPUs counts as one.
                    format: uint32
                    maximum: 4096.0
                    minimum: 1.0
                    type: integer
                  disk:
                    default: 100Gi
                    description: The size of the root disk.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  driver:
                    default:
                      version: "580"
                    description: >-
                      For sandboxes with GPUs. A built-in image whose system lacks this version gets
                      one that it has.
                    properties:
                      flavor:
                        description: "Which kernel modules. Absent: `Open`, which needs Turing or later."
                        enum:
                        - Open
                        - Proprietary
                        - null
                        nullable: true
                        type: string
                      moduleOptions:
                        description: Options for the `nvidia` module, such as `NVreg_EnableGpuFirmware=0`.
                        items:
                          maxLength: 256
                          pattern: ^[A-Za-z0-9_]+=[-A-Za-z0-9_=;:,.+/]+$
                          type: string
                        maxItems: 32
                        type: array
                      profiling:
                        description: "Whether the guest's user may read GPU counters and use `perf` without sudo. Absent: true."
                        nullable: true
                        type: boolean
                      version:
                        description: >-
                          A branch such as `580`, an exact version such as `580.65.06`, or `none` to
                          install nothing.
                        maxLength: 16
                        nullable: true
                        pattern: ^(none|[0-9]{3,4}(\.[0-9]{1,3}){0,2})$
                        type: string
                    type: object
                  image:
                    default: ubuntu-24.04
                    description: An entry of the catalogue.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                    type: string
                  memoryPerGPU:
                    default: 64Gi
                    description: Memory for each GPU, and at most a GPU's share of its node.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                type: object
              devices:
                default: []
                description: GPUs beyond those that glovebox recognises.
                items:
                  properties:
                    model:
                      description: "The name that people know it by. Absent: the PCI database's."
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    pciId:
                      description: Vendor and device, such as `10de:3182`.
                      pattern: ^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$
                      type: string
                    resource:
                      description: "The name that its device plugin advertises. Absent: what NVIDIA's plugin would call it."
                      maxLength: 253
                      nullable: true
                      pattern: ^[-a-z0-9.]+/[-A-Za-z0-9_.]+$
                      type: string
                  required:
                  - pciId
                  type: object
                maxItems: 64
                type: array
              guestMetadata:
                default:
                  annotations: {}
                  labels: {}
                description: >-
                  Labels and annotations for each guest's VM and pod, such as a policy or a hook
                  sidecar needs.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Likewise.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: For guests that are made from now on. They never replace one of glovebox's own.
                    type: object
                type: object
              idle:
                default:
                  action: Notify
                  after: 1h
                  grace: 15m
                description: >-
                  What is done about leases that nobody uses. An edit holds for requests that are
                  made after it.
                properties:
                  action:
                    default: Notify
                    description: >-
                      Notify tells its owner once. Reclaim also ends the lease, if that lets a
                      waiting request start sooner.
                    enum:
                    - None
                    - Notify
                    - Reclaim
                    type: string
                  after:
                    default: 1h
                    description: How long a guest must show no activity to count as idle.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  grace:
                    default: 15m
                    description: From the notice that a lease will be reclaimed until it is.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: after and grace must be more than zero
                  rule: self.after.matches('[1-9]') && self.grace.matches('[1-9]')
              kata:
                default:
                  activity: false
                  allowedKernelArgs:
                  - nvidia.NVreg_RestrictProfilingToAdminUsers
                  - nvrc.log
                  - nokaslr
                  runtimeClass: kata-qemu-nvidia-gpu
                  wholeNodes: false
                description: "For `runtime: Kata`."
                properties:
                  activity:
                    default: false
                    description: >-
                      Whether the controller may run a fixed command as root in each guest, to learn
                      its activity and tell it its end.
                    type: boolean
                  allowedKernelArgs:
                    default:
                    - nvidia.NVreg_RestrictProfilingToAdminUsers
                    - nvrc.log
                    - nokaslr
                    description: The keys of the kernel arguments that a sandbox may pass.
                    items:
                      maxLength: 128
                      pattern: ^[-A-Za-z0-9_.]+$
                      type: string
                    maxItems: 64
                    type: array
                  gateImage:
                    description: >-
                      glovebox's own image, which proves that a pod is not on the node's kernel. The
                      chart sets it.
                    maxLength: 512
                    nullable: true
                    pattern: ^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$
                    type: string
                  runtimeClass:
                    default: kata-qemu-nvidia-gpu
                    description: The RuntimeClass of a sandbox that names no kernel.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                    type: string
                  wholeNodes:
                    default: false
                    description: >-
                      Whether a sandbox with GPUs must take all of a node's, which is all that NVIDIA
                      supports.
                    type: boolean
                type: object
              lease:
                default:
                  default: 4h
                  keepRecord: 7d
                  max: 2d
                  maxAhead: 366d
                  shutdownGrace: 1m
                  startAllowance: 15m
                  warnBefore:
                  - 30m
                  - 5m
                description: How long leases last.
                properties:
                  default:
                    default: 4h
                    description: The length of a lease that does not say, or `max` if that is less.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  keepRecord:
                    default: 7d
                    description: >-
                      How long the record of an ended sandbox stays, unless a tool such as Argo CD or
                      Flux tracks it.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  max:
                    default: 2d
                    description: The longest lease, extensions included.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  maxAhead:
                    default: 366d
                    description: How far ahead a start can be booked.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  shutdownGrace:
                    default: 1m
                    description: How long a guest has to shut down before it is killed.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  startAllowance:
                    default: 15m
                    description: |-
                      How long a sandbox may take to answer SSH before its clock starts anyway. One with GPUs gets a minute
                      more for each 64Gi of memory above 512Gi.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  warnBefore:
                    default:
                    - 30m
                    - 5m
                    description: How long before the end the owner is warned.
                    items:
                      maxLength: 32
                      minLength: 2
                      pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                      type: string
                    maxItems: 8
                    type: array
                type: object
                x-kubernetes-validations:
                - message: default, max and startAllowance must be more than zero
                  rule: >-
                    self.default.matches('[1-9]') && self.max.matches('[1-9]') &&
                    self.startAllowance.matches('[1-9]')
              limits:
                default:
                  gpuCounts: []
                  gpuHoursPerWeek: 0
                  gpusPerNamespace: 0
                  gpusPerUser: 8
                  overrides: []
                  queuedPerUser: 100
                  sandboxesPerUser: 4
                  storagePerUser: ""
                description: >-
                  What one user or team may have. Lowering a limit ends no lease, and withdraws
                  no promise.
                properties:
                  gpuCounts:
                    default: []
                    description: "The allowed numbers of GPUs in one sandbox. Empty: any."
                    items:
                      format: uint32
                      maximum: 64.0
                      minimum: 0.0
                      type: integer
                    maxItems: 65
                    type: array
                  gpuHoursPerWeek:
                    default: 0
                    description: "The GPU-hours that one user has used or booked in any seven days. A request beyond it is refused. 0: no limit."
                    format: uint32
                    maximum: 100000000.0
                    minimum: 0.0
                    type: integer
                  gpusPerNamespace:
                    default: 0
                    description: "The same for the GPUs of all the users of one namespace. 0: no limit."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  gpusPerUser:
                    default: 8
                    description: >-
                      The GPUs that one user holds at any one time. A request beyond it waits for
                      their other leases to end.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  overrides:
                    default: []
                    description: >-
                      Other limits for some people or teams. For each limit, the first entry that
                      applies and sets it counts.
                    items:
                      properties:
                        gpuHoursPerWeek:
                          description: In place of the pool's.
                          format: uint32
                          maximum: 100000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        gpusPerNamespace:
                          description: In place of the pool's.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        gpusPerUser:
                          description: In place of the pool's.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        namespaces:
                          default: []
                          description: "The namespaces that it is for. Empty: all."
                          items:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          maxItems: 256
                          type: array
                        queuedPerUser:
                          description: In place of the pool's.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        sandboxesPerUser:
                          description: In place of the pool's.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        storagePerUser:
                          description: In place of the pool's.
                          maxLength: 16
                          nullable: true
                          pattern: >-
                            ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)?$
                          type: string
                        users:
                          default: []
                          description: "The Kubernetes users that it is for. Empty: all in `namespaces`."
                          items:
                            maxLength: 320
                            minLength: 1
                            type: string
                          maxItems: 256
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: name the users or the namespaces that it is for
                        rule: size(self.users) + size(self.namespaces) > 0
                      - message: gpusPerNamespace is for a whole namespace; put it in an entry without users
                        rule: "!has(self.gpusPerNamespace) || size(self.users) == 0"
                    maxItems: 256
                    type: array
                  queuedPerUser:
                    default: 100
                    description: "The requests that one user has waiting or booked ahead. One more is refused. 0: no limit."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  sandboxesPerUser:
                    default: 4
                    description: The same for sandboxes.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  storagePerUser:
                    default: ""
                    description: "The size of all of one user's workspaces, such as `1Ti`. None is made or grown beyond it. Empty: no limit."
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)?$
                    type: string
                type: object
              namespaces:
                default:
                - sandboxes
                description: The namespaces whose sandboxes it serves.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              network:
                default:
                  egress: []
                  unenforced: Refuse
                description: What guests may reach.
                properties:
                  egress:
                    default: []
                    description: >-
                      A NetworkPolicy's egress rules, beyond DNS, the pool's proxy and public
                      addresses.
                    items:
                      description: >-
                        NetworkPolicyEgressRule describes a particular set of traffic that is allowed
                        out of pods matched by a NetworkPolicySpec's podSelector. The traffic must match
                        both ports and to. This type is beta-level in 1.8
                      properties:
                        ports:
                          description: >-
                            ports is a list of destination ports for outgoing traffic. Each item in this
                            list is combined using a logical OR. If this field is empty or missing, this rule
                            matches all ports (traffic not restricted by port). If this field is present and
                            contains at least one item, then this rule allows traffic only if the traffic
                            matches at least one port in the list.
                          items:
                            description: NetworkPolicyPort describes a port to allow traffic on
                            properties:
                              endPort:
                                description: >-
                                  endPort indicates that the range of ports from port to endPort if set,
                                  inclusive, should be allowed by the policy. This field cannot be defined if the port
                                  field is not defined or if the port field is defined as a named (string) port. The
                                  endPort must be equal or greater than port.
                                format: int32
                                type: integer
                              port:
                                description: >-
                                  port represents the port on the given protocol. This can either be a numerical
                                  or named port on a pod. If this field is not provided, this matches all port
                                  names and numbers. If present, only traffic on the specified protocol AND port will
                                  be matched.
                                nullable: true
                                x-kubernetes-int-or-string: true
                              protocol:
                                description: >-
                                  protocol represents the protocol (TCP, UDP, or SCTP) which traffic must match.
                                  If not specified, this field defaults to TCP.
                                type: string
                            type: object
                          type: array
                        to:
                          description: >-
                            to is a list of destinations for outgoing traffic of pods selected for this
                            rule. Items in this list are combined using a logical OR operation. If this field is
                            empty or missing, this rule matches all destinations (traffic not restricted by
                            destination). If this field is present and contains at least one item, this rule
                            allows traffic only if the traffic matches at least one item in the to list.
                          items:
                            description: >-
                              NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain
                              combinations of fields are allowed
                            properties:
                              ipBlock:
                                description: >-
                                  ipBlock defines policy on a particular IPBlock. If this field is set then
                                  neither of the other fields can be.
                                properties:
                                  cidr:
                                    description: >-
                                      cidr is a string representing the IPBlock Valid examples are "192.168.1.0/24"
                                      or "2001:db8::/64"
                                    type: string
                                  except:
                                    description: >-
                                      except is a slice of CIDRs that should not be included within an IPBlock Valid
                                      examples are "192.168.1.0/24" or "2001:db8::/64" Except values will be rejected
                                      if they are outside the cidr range
                                    items:
                                      type: string
                                    type: array
                                required:
                                - cidr
                                type: object
                              namespaceSelector:
                                description: |-
                                  namespaceSelector selects namespaces using cluster-scoped labels. This field follows standard label selector semantics; if present but empty, it selects all namespaces.

                                  If podSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the namespaces selected by namespaceSelector. Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                                properties:
                                  matchExpressions:
                                    description: >-
                                      matchExpressions is a list of label selector requirements. The requirements are
                                      ANDed.
                                    items:
                                      description: >-
                                        A label selector requirement is a selector that contains values, a key, and an
                                        operator that relates the key and values.
                                      properties:
                                        key:
                                          description: key is the label key that the selector applies to.
                                          type: string
                                        operator:
                                          description: >-
                                            operator represents a key's relationship to a set of values. Valid operators
                                            are In, NotIn, Exists and DoesNotExist.
                                          type: string
                                        values:
                                          description: >-
                                            values is an array of string values. If the operator is In or NotIn, the values
                                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                            array must be empty. This array is replaced during a strategic merge patch.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: >-
                                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                      "key", the operator is "In", and the values array contains only "value". The
                                      requirements are ANDed.
                                    type: object
                                type: object
                              podSelector:
                                description: |-
                                  podSelector is a label selector which selects pods. This field follows standard label selector semantics; if present but empty, it selects all pods.

                                  If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the Namespaces selected by NamespaceSelector. Otherwise it selects the pods matching podSelector in the policy's own namespace.
                                properties:
                                  matchExpressions:
                                    description: >-
                                      matchExpressions is a list of label selector requirements. The requirements are
                                      ANDed.
                                    items:
                                      description: >-
                                        A label selector requirement is a selector that contains values, a key, and an
                                        operator that relates the key and values.
                                      properties:
                                        key:
                                          description: key is the label key that the selector applies to.
                                          type: string
                                        operator:
                                          description: >-
                                            operator represents a key's relationship to a set of values. Valid operators
                                            are In, NotIn, Exists and DoesNotExist.
                                          type: string
                                        values:
                                          description: >-
                                            values is an array of string values. If the operator is In or NotIn, the values
                                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                            array must be empty. This array is replaced during a strategic merge patch.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: >-
                                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                      "key", the operator is "In", and the values array contains only "value". The
                                      requirements are ANDed.
                                    type: object
                                type: object
                            type: object
                          type: array
                      type: object
                    maxItems: 64
                    type: array
                  unenforced:
                    default: Refuse
                    description: >-
                      Whether new guests start where the pool's probe has found that NetworkPolicies
                      are not enforced.
                    enum:
                    - Refuse
                    - Allow
                    type: string
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                default: {}
                description: "Narrows the nodes: those in the GPU Operator's `vm-passthrough` mode, or those that `vgpu` or `allocation` call for."
                type: object
              notifications:
                default:
                  secretRef:
                    name: ""
                description: Where notices go.
                properties:
                  secretRef:
                    default:
                      name: ""
                    description: >-
                      A Secret in the first of `namespaces` whose key `url` is a Slack or Mattermost
                      webhook.
                    properties:
                      name:
                        default: ""
                        description: "The Secret's name. Empty: none."
                        maxLength: 253
                        type: string
                    type: object
                type: object
              packages:
                default: {}
                description: Where guests get NVIDIA's software.
                properties:
                  containerToolkitRepository:
                    description: |-
                      A mirror of NVIDIA's `libnvidia-container` repository, which has the container toolkit. Absent:
                      `nvidiaRepository` if it has the toolkit, and otherwise NVIDIA's own.
                    maxLength: 1024
                    nullable: true
                    pattern: ^https?://[-A-Za-z0-9._~:/%+]+$
                    type: string
                  nvidiaRepository:
                    description: |-
                      A mirror of NVIDIA's `compute/cuda/repos`, which is then the only source of drivers. Absent: the
                      distribution's driver if it has the version, and NVIDIA's own repository for the rest.
                    maxLength: 1024
                    nullable: true
                    pattern: ^https?://[-A-Za-z0-9._~:/%+]+$
                    type: string
                type: object
              proxy:
                default:
                  caBundle:
                    configMap: ""
                    key: ca-bundle.crt
                  noProxy: []
                  secretRef:
                    name: ""
                description: The way out of the cluster. Guests, notices and downloads all use it.
                properties:
                  caBundle:
                    default:
                      configMap: ""
                      key: ca-bundle.crt
                    description: Certificate authorities to trust beside the system's.
                    properties:
                      configMap:
                        default: ""
                        description: "A ConfigMap in the first of `namespaces`. Empty: none."
                        maxLength: 253
                        type: string
                      key:
                        default: ca-bundle.crt
                        description: Its key that holds PEM certificates.
                        maxLength: 253
                        minLength: 1
                        type: string
                    type: object
                  noProxy:
                    default: []
                    description: Hosts, domains and address ranges that are reached directly.
                    items:
                      maxLength: 253
                      pattern: ^[-A-Za-z0-9_.:/*\[\]]+$
                      type: string
                    maxItems: 128
                    type: array
                  secretRef:
                    default:
                      name: ""
                    description: >-
                      A Secret in the first of `namespaces` whose key `url` is the proxy's URL, with
                      any password.
                    properties:
                      name:
                        default: ""
                        description: "The Secret's name. Empty: none."
                        maxLength: 253
                        type: string
                    type: object
                type: object
              queue:
                default:
                  slackPercent: 50
                description: How starts are promised.
                properties:
                  slackPercent:
                    default: 50
                    description: |-
                      How much later than it could be a waiting request is promised, as a percentage of its wait and at most its own
                      length. Short requests pass through the gaps, so the mean wait falls. 0 gives the tightest promise.
                    format: uint32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                type: object
              recycle:
                default:
                  cronJob: ""
                  namespace: ""
                  onNode: false
                description: What `glovebox node recycle` runs.
                properties:
                  cronJob:
                    default: ""
                    description: "A suspended CronJob whose Job reboots or reprovisions the node in `$NODE_NAME`. Empty: none."
                    maxLength: 52
                    type: string
                  namespace:
                    default: ""
                    description: The namespace of `cronJob`, where the Job runs too.
                    maxLength: 63
                    type: string
                  onNode:
                    default: false
                    description: Whether the Job runs on that node itself.
                    type: boolean
                type: object
              runtime:
                default: KubeVirt
                description: What runs the guests. `Qemu` is for the one-machine plane.
                enum:
                - KubeVirt
                - Kata
                - Qemu
                type: string
              storage:
                default:
                  className: ""
                  persistentRoot: true
                  prefetch: Catalog
                  volumeMode: Filesystem
                  workspaceSize: 100Gi
                description: Where disks are kept.
                properties:
                  className:
                    default: ""
                    description: "The storage class of root disks and workspaces. Empty: the cluster's default."
                    maxLength: 253
                    type: string
                  keepWorkspace:
                    description: "How long a workspace stays once no sandbox names it. Absent: until its owner deletes it."
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  persistentRoot:
                    default: true
                    description: |-
                      Whether KubeVirt's root disks are sized volumes, where there is a storage class. Otherwise a
                      guest starts sooner, but its disk has the image's size and does not survive a poweroff.
                    type: boolean
                  prefetch:
                    default: Catalog
                    description: |-
                      Which images KubeVirt's nodes pull before any GPU waits for them. `Booked`: those of requests that are about to
                      start there. `Catalog`: also the default image and all of `catalog.images`. `None`: none.
                    enum:
                    - Catalog
                    - Booked
                    - None
                    type: string
                  volumeMode:
                    default: Filesystem
                    description: |-
                      The volume mode of the root disks that CDI fills. It can fill a `Block` volume only where the container runtime has
                      `device_ownership_from_security_context`.
                    enum:
                    - Filesystem
                    - Block
                    type: string
                  workspaceSize:
                    default: 100Gi
                    description: The size of a new workspace that does not say.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                type: object
              tolerations:
                default: []
                description: >-
                  Taints that guests tolerate, beyond `nvidia.com/gpu`, `not-ready` and
                  `unreachable`.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                maxItems: 64
                type: array
              usage:
                default:
                  keep: 400d
                description: The history that `glovebox usage` reads.
                properties:
                  keep:
                    default: 400d
                    description: How long the pool's UsageRecords stay after their day.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                type: object
              vgpu:
                default:
                  driverUrl: ""
                  enabled: false
                  licenseSecretRef:
                    name: ""
                  profiles: []
                  profiling: false
                description: Slices of GPUs.
                properties:
                  driverUrl:
                    default: ""
                    description: "Of the guest driver's `.run` file. Empty: the images have the driver already."
                    maxLength: 1024
                    pattern: ^(https?://[-A-Za-z0-9._~:/%+?&=]+)?$
                    type: string
                  enabled:
                    default: false
                    description: Whether the pool also serves the nodes in the GPU Operator's `vm-vgpu` mode.
                    type: boolean
                  licenseSecretRef:
                    default:
                      name: ""
                    description: >-
                      A Secret in the pool's first namespace, whose key `token` is the licence's
                      client configuration token.
                    properties:
                      name:
                        default: ""
                        description: "The Secret's name. Empty: none."
                        maxLength: 253
                        type: string
                    type: object
                  profiles:
                    default: []
                    description: >-
                      What the nodes' slices are. One that is not listed counts as a whole card, and
                      comes singly.
                    items:
                      properties:
                        perCard:
                          description: How many of them make one card, in limits and in usage.
                          format: uint32
                          maximum: 256.0
                          minimum: 1.0
                          type: integer
                        resource:
                          description: The name that nodes offer it by, such as `nvidia.com/NVIDIA_A10-12Q`.
                          maxLength: 253
                          pattern: ^[-a-z0-9.]+/[-A-Za-z0-9_.]+$
                          type: string
                        several:
                          default: false
                          description: Whether a guest can have more than one.
                          type: boolean
                        type:
                          description: "NVIDIA's name for it, such as `L40S-24Q`. Absent: the end of `resource`."
                          maxLength: 48
                          nullable: true
                          pattern: ^[-A-Za-z0-9]+-[0-9]{1,3}[ABCQ](ME|NOME|MEALL|GFX)?$
                          type: string
                      required:
                      - perCard
                      - resource
                      type: object
                    maxItems: 64
                    type: array
                  profiling:
                    default: false
                    description: Whether you have set the hosts to allow profilers and debuggers.
                    type: boolean
                type: object
            type: object
            x-kubernetes-validations:
            - message: DRA and vGPU take the runtime KubeVirt
              rule: self.runtime == 'KubeVirt' || self.allocation != 'DRA' && !self.vgpu.enabled
            - message: slices come from a device plugin, so they need another pool than one with DRA
              rule: self.allocation != 'DRA' || !self.vgpu.enabled
          status:
            description: What the pool has, and who has it when.
            nullable: true
            properties:
              conditions:
                description: "Ready: some node can take a sandbox. NodesExclusive: no older pool serves a node that it selects."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controllerNamespace:
                description: >-
                  Where that controller renews its leader lock, by which others can tell that it
                  runs.
                type: string
              controllerVersion:
                description: The version of the controller that wrote this.
                type: string
              models:
                description: GPUs by model.
                items:
                  properties:
                    foreign:
                      description: Those that other pods hold.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    free:
                      description: Those that nobody holds, on nodes that can take a sandbox.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    leased:
                      description: Those that sandboxes hold.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    missing:
                      description: Those that a node has had and no longer offers.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    model:
                      description: The name that people know it by.
                      type: string
                    resource:
                      description: Its resource name.
                      type: string
                    total:
                      description: All that the pool's nodes have.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              network:
                description: "Whether the cluster enforces NetworkPolicies. Absent: no probe has ended yet, or the pool is not on a cluster."
                nullable: true
                properties:
                  enforcement:
                    description: "Unknown: the probe could not run."
                    enum:
                    - Enforced
                    - Unenforced
                    - Unknown
                    type: string
                  error:
                    description: Why the last probe could not run. An earlier `Unenforced` then stands.
                    nullable: true
                    type: string
                  node:
                    description: The node that the last probe was on.
                    type: string
                  probedAt:
                    description: When the last probe ended.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                required:
                - enforcement
                - node
                - probedAt
                type: object
              nodes:
                description: The nodes that it serves.
                items:
                  properties:
                    foreignMemory:
                      description: Memory that other pods have requested.
                      maxLength: 16
                      pattern: >-
                        ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                      type: string
                    foreignMilliCpus:
                      description: CPU that other pods have requested, in thousandths.
                      format: int64
                      type: integer
                    gpus:
                      description: Its GPUs, by model.
                      items:
                        properties:
                          cards:
                            description: "With DRA: those that sandboxes may have."
                            items:
                              properties:
                                address:
                                  description: Its PCI address.
                                  type: string
                                numaNode:
                                  description: Its NUMA node, if that is known.
                                  format: int64
                                  nullable: true
                                  type: integer
                                pcieRoot:
                                  description: Its PCIe root, if that is known.
                                  nullable: true
                                  type: string
                              required:
                              - address
                              type: object
                            type: array
                          foreign:
                            description: Those that other pods hold.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          model:
                            description: The name that people know it by.
                            type: string
                          offered:
                            description: Those that it offers now.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          pciIds:
                            description: The PCI ids that go by this resource name.
                            items:
                              type: string
                            type: array
                          quarantined:
                            description: "With DRA: those that are not offered because they are quarantined."
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          resource:
                            description: Its resource name.
                            type: string
                          slice:
                            description: Present if they are slices of cards.
                            nullable: true
                            properties:
                              perCard:
                                description: How many of them make one card.
                                format: uint32
                                minimum: 0.0
                                type: integer
                              profiling:
                                description: Whether its host allows profilers and debuggers.
                                type: boolean
                              several:
                                description: Whether a guest can have more than one.
                                type: boolean
                              type:
                                description: NVIDIA's name for it.
                                type: string
                            required:
                            - perCard
                            - profiling
                            - several
                            - type
                            type: object
                          total:
                            description: The node's capacity or, while that reads zero, what it last was.
                            format: uint32
                            minimum: 0.0
                            type: integer
                        type: object
                      type: array
                    maintenance:
                      description: The maintenance that is under way or to come, earliest first.
                      items:
                        properties:
                          by:
                            description: Who has booked it. It can name only whoever writes it.
                            maxLength: 320
                            nullable: true
                            pattern: ^[^\x00-\x1f\x7f]+$
                            type: string
                          force:
                            description: >-
                              Whether a start that was promised before may be put off for it. Otherwise that
                              promise stands.
                            type: boolean
                          from:
                            description: When it begins.
                            format: date-time
                            maxLength: 40
                            pattern: >-
                              ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                            type: string
                          reason:
                            default: ""
                            description: Why, for everybody to read.
                            maxLength: 256
                            type: string
                          until:
                            description: When it ends.
                            format: date-time
                            maxLength: 40
                            pattern: >-
                              ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                            type: string
                        required:
                        - from
                        - until
                        type: object
                      type: array
                    memory:
                      description: Allocatable memory.
                      maxLength: 16
                      pattern: >-
                        ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                      type: string
                    milliCpus:
                      description: Allocatable CPU, in thousandths.
                      format: int64
                      type: integer
                    missingKernels:
                      description: The Kata kernels of the catalogue whose RuntimeClass does not run there.
                      items:
                        type: string
                      type: array
                    name:
                      description: The node's name.
                      type: string
                    quarantineReason:
                      description: Why it is in quarantine, if it is.
                      nullable: true
                      type: string
                    switches:
                      description: Its NVSwitches, which go with a lease of all its GPUs.
                      nullable: true
                      properties:
                        count:
                          description: How many.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        resource:
                          description: Their resource name.
                          type: string
                      required:
                      - count
                      - resource
                      type: object
                    unavailable:
                      description: "Why it takes no new sandbox, such as `cordoned`. Absent: it does."
                      nullable: true
                      type: string
                  type: object
                type: array
              notes:
                description: What an administrator should know about devices or nodes that were left out.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this reflects.
                format: int64
                nullable: true
                type: integer
              overhead:
                description: What the runtime takes from a node for each guest.
                properties:
                  memory:
                    description: Memory for each guest.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  memoryPer512Gi:
                    description: Memory for page tables, for each 512Gi of the guest's.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  memoryPerCpu:
                    description: Memory for each virtual CPU.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  memoryWithGpus:
                    description: Memory for a guest with GPUs, however many.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  milliCpus:
                    description: Thousandths of a CPU for each guest.
                    format: int64
                    type: integer
                  milliCpusPerCpu:
                    description: Thousandths of a CPU for each virtual CPU.
                    format: int64
                    type: integer
                type: object
              ownImporter:
                description: Whether glovebox fills those root disks itself, for want of CDI.
                type: boolean
              persistentRoot:
                description: Whether root disks are sized, and survive a poweroff or crash.
                type: boolean
              placement:
                description: >-
                  What decides whether somebody else's pod could land on its nodes. The chart's
                  admission policies read it.
                properties:
                  labels:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Each label that one of its nodes has, with all its values there.
                    type: object
                  resourcesElsewhere:
                    description: The devices that only nodes outside the pool offer.
                    items:
                      type: string
                    type: array
                  taints:
                    description: The keys of the lasting taints that all of its nodes have.
                    items:
                      type: string
                    type: array
                type: object
              timeline:
                description: The earliest 1,000 bookings on its nodes, of all namespaces.
                items:
                  properties:
                    cards:
                      description: "With DRA: the addresses of the cards that it holds."
                      items:
                        type: string
                      type: array
                    cpus:
                      description: Virtual CPUs.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    from:
                      description: The start of its place on the timeline.
                      format: date-time
                      maxLength: 40
                      pattern: >-
                        ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                      type: string
                    gpus:
                      description: How many GPUs.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    holds:
                      description: Whether it has its GPUs, rather than a promise of them.
                      type: boolean
                    memory:
                      description: The guest's memory.
                      maxLength: 16
                      pattern: >-
                        ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                      type: string
                    name:
                      description: The sandbox's name.
                      type: string
                    namespace:
                      description: The sandbox's namespace.
                      type: string
                    node:
                      description: Its node.
                      type: string
                    orphan:
                      description: Whether it is a guest that has no Sandbox, as in the middle of a restore.
                      type: boolean
                    owner:
                      description: Its owner.
                      type: string
                    perCard:
                      description: "If they are slices: how many make one card."
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    resource:
                      description: The GPUs' resource name; absent without GPUs.
                      type: string
                    until:
                      description: The end of that place.
                      format: date-time
                      maxLength: 40
                      pattern: >-
                        ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                      type: string
                    workspace:
                      description: Its workspace; absent without one.
                      type: string
                  required:
                  - from
                  - until
                  type: object
                type: array
              workspaces:
                description: Whether it can make workspaces, which on a cluster takes a storage class.
                type: boolean
            type: object
        required:
        - spec
        title: SandboxPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
