apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxes.glovebox.dev
spec:
  group: glovebox.dev
  names:
    kind: Sandbox
    plural: sandboxes
    shortNames:
    - gbx
    singular: sandbox
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.owner
      name: Owner
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.booking.gpus
      name: GPUs
      type: integer
    - jsonPath: .status.booking.node
      name: Node
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A virtual machine with whole GPUs and its own kernel, leased for a time.
        properties:
          spec:
            description: A virtual machine with whole GPUs and its own kernel, leased for a time.
            properties:
              change:
                description: |-
                  Asks for another size, time or length while it is Queued. The controller answers in `status.change`, and
                  then removes this, having copied it into the spec if it was accepted.
                nullable: true
                properties:
                  cpus:
                    description: In place of `spec.cpus`.
                    format: uint32
                    maximum: 4096.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  duration:
                    description: In place of `spec.lease.duration`.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  gpus:
                    description: In place of `spec.gpus`.
                    nullable: true
                    properties:
                      count:
                        default: 1
                        description: How many; 0 is allowed.
                        format: uint32
                        maximum: 64.0
                        minimum: 0.0
                        type: integer
                      model:
                        description: "Words of the model's name (`h100`), a PCI id (`10de:2330`) or a resource name. Absent: any."
                        maxLength: 128
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                  id:
                    description: Tells it from an earlier change that asked for the same.
                    maxLength: 64
                    nullable: true
                    type: string
                  memory:
                    description: In place of `spec.memory`.
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  notBefore:
                    description: >-
                      In place of `spec.lease.notBefore`. A time that has passed means as soon as
                      possible.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  startBy:
                    description: "The latest promise to take. Absent: the present one, or `notBefore` if that is later."
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                type: object
              collaborators:
                description: |-
                  Who else may enter and restart it, though not extend or delete it. `glovebox share` edits this, and
                  also the keys in a guest that is running.
                items:
                  properties:
                    name:
                      description: The Kubernetes user.
                      maxLength: 320
                      minLength: 1
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    sshKeys:
                      default: []
                      description: Their OpenSSH public keys. With none, they have the console but not SSH.
                      items:
                        maxLength: 4096
                        pattern: ^(ssh|ecdsa|sk)-[-a-z0-9@.]+ [A-Za-z0-9+/=]+( [^\x00-\x1f\x7f]*)?$
                        type: string
                      maxItems: 8
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              cpus:
                description: "Virtual CPUs. Absent: the pool's default."
                format: uint32
                maximum: 4096.0
                minimum: 1.0
                nullable: true
                type: integer
              disk:
                description: "The size of the root disk, in a pool whose root disks are volumes. Absent: the pool's default."
                maxLength: 16
                nullable: true
                pattern: >-
                  ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                type: string
              driver:
                description: >-
                  The NVIDIA driver. What it leaves out is the pool's default, which a sandbox
                  without GPUs does not get.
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
              endRequest:
                description: >-
                  Ends it early, or before it has started, and keeps its record. Without it
                  again, the lease gets `lease.duration` back if there is room.
                nullable: true
                properties:
                  at:
                    description: When it ends at the latest.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  by:
                    description: >-
                      Who has asked for it. It can name only whoever writes it. An owner can change a
                      request only if it names them.
                    maxLength: 320
                    nullable: true
                    pattern: ^[^\x00-\x1f\x7f]+$
                    type: string
                  reason:
                    default: ""
                    description: Why, for its owner.
                    maxLength: 256
                    type: string
                required:
                - at
                type: object
              gpus:
                description: "The GPUs, all on one node. Absent: one, or none where the pool has none."
                nullable: true
                properties:
                  count:
                    default: 1
                    description: How many; 0 is allowed.
                    format: uint32
                    maximum: 64.0
                    minimum: 0.0
                    type: integer
                  model:
                    description: "Words of the model's name (`h100`), a PCI id (`10de:2330`) or a resource name. Absent: any."
                    maxLength: 128
                    minLength: 1
                    nullable: true
                    type: string
                type: object
              hostPorts:
                description: "On one machine: the TCP ports of its loopback that the guest may reach, at `10.0.2.2`. A change holds at once."
                items:
                  format: uint16
                  maximum: 65535.0
                  minimum: 1.0
                  type: integer
                maxItems: 64
                type: array
              image:
                description: "What to boot. Absent: the pool's default."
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
                description: "The kernel and its arguments. A change holds from the next `glovebox restart`. Absent: the image's own."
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
                default: {}
                description: When, and for how long.
                properties:
                  autoExtend:
                    description: >-
                      Extends the lease by an hour at a time, while it is busy and nobody waits, up
                      to the pool's `max`.
                    type: boolean
                  duration:
                    description: |-
                      Counted from when SSH first answers. Raising it asks for more time. Lowering it withdraws what
                      is not yet granted, and never shortens a lease that has begun. Absent: the pool's default.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  keepUntil:
                    description: >-
                      Until then it gets no idle notice and is not reclaimed. This does not extend
                      the lease.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  notBefore:
                    description: >-
                      The earliest start, for booking ahead. It can change only while the sandbox is
                      Queued.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  startBetween:
                    description: "The hours in which it may start. It may run on beyond them. Absent: any."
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
                description: "The guest's memory, such as `64Gi`. Absent: the pool's default."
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
                description: "The one node that it may run on. Absent: wherever it starts soonest."
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                type: string
              owner:
                description: The Kubernetes user who holds the lease.
                maxLength: 320
                minLength: 1
                pattern: ^[^\x00-\x1f\x7f]+$
                type: string
              pool:
                description: The pool to lease from. Optional where only one can serve the request.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                type: string
              promoted:
                description: Puts it before all who wait, and ends nobody. Only an administrator may set it.
                nullable: true
                properties:
                  by:
                    description: Who has asked for it. It can name only whoever writes it.
                    maxLength: 320
                    nullable: true
                    pattern: ^[^\x00-\x1f\x7f]+$
                    type: string
                  reason:
                    default: ""
                    description: Why, for those who are moved.
                    maxLength: 256
                    type: string
                type: object
              sshKeys:
                default: []
                description: OpenSSH public keys that may log in. A guest reads them at its first boot.
                items:
                  maxLength: 4096
                  pattern: ^(ssh|ecdsa|sk)-[-a-z0-9@.]+ [A-Za-z0-9+/=]+( [^\x00-\x1f\x7f]*)?$
                  type: string
                maxItems: 32
                type: array
              template:
                description: >-
                  An entry of the pool's catalogue. The controller copies from it what the
                  sandbox itself leaves open.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              templateApplied:
                description: Set once the template has been copied.
                type: boolean
              tools:
                description: "Tools to install at the first boot: `cuda`, `nsight`, `docker`, `kernel-dev`, or the pool's own."
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                maxItems: 32
                type: array
              userData:
                description: |-
                  cloud-init user data, merged with glovebox's. The controller moves it into a Secret at once, and sets
                  `userDataSecret`. To keep it out of sight in that moment too, create that Secret yourself.
                maxLength: 65536
                type: string
              userDataSecret:
                description: |-
                  A Secret of the type `glovebox.dev/user-data`, with user data under the key `userdata` and the owner's name in
                  the annotation `glovebox.dev/owner`. A guest reads it at its first boot. It goes with the last Sandbox that names it.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                type: string
              workspace:
                description: "The disk at `/workspace`, with the user's home on it. It is made on first use. Absent: none."
                nullable: true
                properties:
                  keepRoot:
                    description: |-
                      Whether to boot the root disk that is kept with the workspace, or else to keep this lease's. It can be switched
                      on while the sandbox is Running. Otherwise the lease has a root disk of its own, and a kept one is left alone.
                    nullable: true
                    type: boolean
                  name:
                    description: A Workspace of the same namespace and owner.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    type: string
                  replaceRoot:
                    description: "With `keepRoot`: the Workspace's `status.root.id`, to delete that root disk when this lease starts and keep a fresh one."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                    type: string
                  size:
                    description: "The size to make it, or to grow it to. Absent: as it is, or the pool's default."
                    maxLength: 16
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                required:
                - name
                type: object
            required:
            - owner
            type: object
            x-kubernetes-validations:
            - message: owner cannot change; create another sandbox
              rule: self.owner == oldSelf.owner
            - message: template cannot change; create another sandbox
              rule: >-
                has(self.template) == has(oldSelf.template) && (!has(self.template) ||
                self.template == oldSelf.template)
            - message: templateApplied cannot change; create another sandbox
              rule: self.?templateApplied.orValue(false) || !oldSelf.?templateApplied.orValue(false)
            - message: workspace cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.workspace) == has(oldSelf.workspace) && (!has(self.workspace) ||
                has(self.workspace.name) == has(oldSelf.workspace.name) && (!has(self.workspace.name) ||
                self.workspace.name == oldSelf.workspace.name) && has(self.workspace.size) ==
                has(oldSelf.workspace.size) && (!has(self.workspace.size) || self.workspace.size ==
                oldSelf.workspace.size)))
            - message: gpus cannot change; spec.change asks for that while the sandbox is Queued
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                has(oldSelf.change) && !has(self.change) || (has(self.gpus) == has(oldSelf.gpus) &&
                (!has(self.gpus) || self.gpus == oldSelf.gpus))
            - message: cpus cannot change; spec.change asks for that while the sandbox is Queued
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                has(oldSelf.change) && !has(self.change) || (has(self.cpus) == has(oldSelf.cpus) &&
                (!has(self.cpus) || self.cpus == oldSelf.cpus))
            - message: memory cannot change; spec.change asks for that while the sandbox is Queued
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                has(oldSelf.change) && !has(self.change) || (has(self.memory) == has(oldSelf.memory) &&
                (!has(self.memory) || self.memory == oldSelf.memory))
            - message: pool cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.pool) == has(oldSelf.pool) && (!has(self.pool) || self.pool == oldSelf.pool))
            - message: node cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.node) == has(oldSelf.node) && (!has(self.node) || self.node == oldSelf.node))
            - message: disk cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.disk) == has(oldSelf.disk) && (!has(self.disk) || self.disk == oldSelf.disk))
            - message: image cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.image) == has(oldSelf.image) && (!has(self.image) || self.image == oldSelf.image))
            - message: driver cannot change; create another sandbox
              rule: >-
                has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) ||
                (has(self.driver) == has(oldSelf.driver) && (!has(self.driver) || self.driver ==
                oldSelf.driver))
            - message: tools cannot change; create another sandbox
              rule: "has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) || (has(self.tools) && size(self.tools) > 0 ? has(oldSelf.tools) && self.tools == oldSelf.tools : !has(oldSelf.tools) || size(oldSelf.tools) == 0)"
            - message: mounts cannot change; create another sandbox
              rule: "has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false) || (has(self.mounts) && size(self.mounts) > 0 ? has(oldSelf.mounts) && self.mounts == oldSelf.mounts : !has(oldSelf.mounts) || size(oldSelf.mounts) == 0)"
          status:
            description: What the controller has decided and seen.
            nullable: true
            properties:
              activity:
                description: "Whether the guest is in use, as it reports. It is written when that changes. Absent: Unknown."
                nullable: true
                properties:
                  busy:
                    description: The time that it had been busy before `since`.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  idle:
                    description: The time that it had been idle before `since`.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  idleSince:
                    description: When an idle guest was last active.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  keptUntil:
                    description: What `glovebox keep` in the guest has asked for.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  notifiedAt:
                    description: When its owner was last told that it is idle.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  reclaimAt:
                    description: When the lease ends as Idle, unless the guest is used or kept before.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  since:
                    description: Since when time is counted towards that state.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  state:
                    description: "Busy: it has been active within the idle rule's `after`. Unknown: the guest does not say."
                    enum:
                    - Busy
                    - Idle
                    - Unknown
                    type: string
                  waiting:
                    description: Who was waiting then, in words.
                    type: string
                type: object
              booking:
                description: The terms as resolved. A later edit of the pool does not change them.
                nullable: true
                properties:
                  cards:
                    description: "With DRA, from the grant: the PCI addresses of its cards on that node."
                    items:
                      type: string
                    type: array
                  ceiling:
                    description: "On Kata, fixed at the grant: when the kubelet ends the pod by itself. No extension passes it."
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  cpus:
                    description: Virtual CPUs.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  directNvlink:
                    description: Whether its GPUs are wired to each other, and so have NVLink without switches.
                    type: boolean
                  disk:
                    description: The size of the root disk, where it can be sized.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  driver:
                    description: The driver, with the pool's defaults filled in.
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
                  duration:
                    description: The time granted or booked, which can be less than `spec.lease.duration`.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  from:
                    description: The start of its place on the node's timeline.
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
                  idle:
                    description: "What is done when it is idle. Absent: nothing."
                    nullable: true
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
                  image:
                    description: What it boots, with a catalogue name's source filled in.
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
                  keepRecord:
                    description: How long the record stays after the end.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  memory:
                    description: The guest's memory.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                  model:
                    description: The GPUs' model; absent without GPUs.
                    type: string
                  node:
                    description: Where it runs or will run. This can change while it waits.
                    type: string
                  notBefore:
                    description: The earliest start that has been accepted.
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  ownImporter:
                    description: Whether glovebox fills that root disk itself, for want of CDI.
                    type: boolean
                  persistentRoot:
                    description: Whether the root disk survives a poweroff or crash.
                    type: boolean
                  pool:
                    description: The pool that serves it.
                    type: string
                  resource:
                    description: The GPUs' resource name; absent without GPUs.
                    type: string
                  runtime:
                    description: What runs the guest.
                    enum:
                    - KubeVirt
                    - Kata
                    - Qemu
                    type: string
                  shutdownGrace:
                    description: How long the guest has to shut down.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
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
                  startAllowance:
                    description: How long it may take to start before the clock starts anyway.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                    type: string
                  switches:
                    description: The NVSwitches that come with a whole node.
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
                  until:
                    description: The end of that place, with the start allowance and the shutdown.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  warnBefore:
                    description: How long before the end the owner is warned.
                    items:
                      maxLength: 32
                      minLength: 2
                      pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                      type: string
                    type: array
                  workspace:
                    description: The workspace, with its size filled in.
                    nullable: true
                    properties:
                      keepRoot:
                        description: |-
                          Whether to boot the root disk that is kept with the workspace, or else to keep this lease's. It can be switched
                          on while the sandbox is Running. Otherwise the lease has a root disk of its own, and a kept one is left alone.
                        nullable: true
                        type: boolean
                      name:
                        description: A Workspace of the same namespace and owner.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                        type: string
                      replaceRoot:
                        description: "With `keepRoot`: the Workspace's `status.root.id`, to delete that root disk when this lease starts and keep a fresh one."
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                        type: string
                      size:
                        description: "The size to make it, or to grow it to. Absent: as it is, or the pool's default."
                        maxLength: 16
                        nullable: true
                        pattern: >-
                          ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - from
                - until
                type: object
              bootedAt:
                description: When its virtual machine was first seen to run.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              change:
                description: What became of the last `spec.change`.
                nullable: true
                properties:
                  asked:
                    description: The `spec.change` that was judged.
                    properties:
                      cpus:
                        description: In place of `spec.cpus`.
                        format: uint32
                        maximum: 4096.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      duration:
                        description: In place of `spec.lease.duration`.
                        maxLength: 32
                        minLength: 2
                        nullable: true
                        pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                        type: string
                      gpus:
                        description: In place of `spec.gpus`.
                        nullable: true
                        properties:
                          count:
                            default: 1
                            description: How many; 0 is allowed.
                            format: uint32
                            maximum: 64.0
                            minimum: 0.0
                            type: integer
                          model:
                            description: "Words of the model's name (`h100`), a PCI id (`10de:2330`) or a resource name. Absent: any."
                            maxLength: 128
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      id:
                        description: Tells it from an earlier change that asked for the same.
                        maxLength: 64
                        nullable: true
                        type: string
                      memory:
                        description: In place of `spec.memory`.
                        maxLength: 16
                        nullable: true
                        pattern: >-
                          ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                        type: string
                      notBefore:
                        description: >-
                          In place of `spec.lease.notBefore`. A time that has passed means as soon as
                          possible.
                        format: date-time
                        maxLength: 40
                        nullable: true
                        pattern: >-
                          ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                        type: string
                      startBy:
                        description: "The latest promise to take. Absent: the present one, or `notBefore` if that is later."
                        format: date-time
                        maxLength: 40
                        nullable: true
                        pattern: >-
                          ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                        type: string
                    type: object
                  refusal:
                    description: "Why the request keeps its old terms and its old promise. Absent: it has the new ones."
                    nullable: true
                    type: string
                required:
                - asked
                type: object
              conditions:
                description: |-
                  Ready: SSH answers. LeaseGranted: all the time asked for is granted. PromiseKept: present,
                  and false, if the promised start had to move later. RootKept: the root disk stays, where that is asked for.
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
              delay:
                description: >-
                  The last time that its promised start had to move later, which the condition
                  PromiseKept puts in words.
                nullable: true
                properties:
                  cause:
                    description: >-
                      What capacity was lost. Absent where a promise that had been withdrawn was made
                      again.
                    nullable: true
                    type: string
                  from:
                    description: The start that had been promised.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  to:
                    description: "The start that was promised in its place. Absent: none could be."
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                required:
                - from
                type: object
              detail:
                description: What the guest or its runtime has said, which `message` quotes.
                nullable: true
                type: string
              endRequest:
                description: The `spec.endRequest` that the controller has acted on.
                nullable: true
                properties:
                  at:
                    description: When it ends at the latest.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  by:
                    description: >-
                      Who has asked for it. It can name only whoever writes it. An owner can change a
                      request only if it names them.
                    maxLength: 320
                    nullable: true
                    pattern: ^[^\x00-\x1f\x7f]+$
                    type: string
                  reason:
                    default: ""
                    description: Why, for its owner.
                    maxLength: 256
                    type: string
                required:
                - at
                type: object
              endedAt:
                description: When the lease did end, and the guest was asked to shut down.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              expectedStart:
                description: "While it waits: a guess at its start, which can move either way and is no promise."
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              expiresAt:
                description: >-
                  When the lease ends. Set with the grant, brought forward when the clock starts,
                  and put off by the time of set-up.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              firstDuration:
                description: The length that it was booked for first, before any extension.
                maxLength: 32
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                type: string
              firstPromise:
                description: The start that it was promised first.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              handOver:
                description: >-
                  The check of its GPUs that the node's agent has been asked for, once the guest
                  had gone.
                nullable: true
                properties:
                  check:
                    description: The value that the GPUNode's `checksDone` must reach.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  requestedAt:
                    description: When it was asked for.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                required:
                - check
                - requestedAt
                type: object
              hostKey:
                description: The guest's SSH host key.
                nullable: true
                type: string
              leaseId:
                description: >-
                  Set with the grant, and the `glovebox.dev/lease` label of everything made for
                  it.
                nullable: true
                pattern: ^[-0-9a-f]{8,64}$
                type: string
              lostPromise:
                description: The promise that it had, while no node can keep one. It keeps its turn by this.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              maintenance:
                description: >-
                  Maintenance that is booked on its node during its own time there. That ends no
                  lease.
                nullable: true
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
              message:
                description: The reason in plain words.
                type: string
              observedGeneration:
                description: The generation of the spec that the planner last acted on.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Queued, Starting, Running, Ending, then Ended, which is final.
                enum:
                - Queued
                - Starting
                - Running
                - Ending
                - Ended
                - null
                nullable: true
                type: string
              pod:
                description: The pod that runs the guest and has its console log, where there is one.
                nullable: true
                type: string
              promisedStart:
                description: >-
                  The latest that it will start. It moves later only when capacity is lost, or an
                  administrator says so.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              promoted:
                description: The `spec.promoted` that the planner has acted on.
                nullable: true
                properties:
                  by:
                    description: Who has asked for it. It can name only whoever writes it.
                    maxLength: 320
                    nullable: true
                    pattern: ^[^\x00-\x1f\x7f]+$
                    type: string
                  reason:
                    default: ""
                    description: Why, for those who are moved.
                    maxLength: 256
                    type: string
                type: object
              reason:
                description: |-
                  Why it waits (WaitingForGPUs, WaitingForMemory, WaitingForWorkspace, UserLimit, NamespaceLimit, NotBefore, OutsideHours,
                  Maintenance, HandOver, NoCapacity, StatusNotStored) or why it ended (Expired, Deleted, EndRequested, Idle, Refused, StartFailed, AlreadyEnded).
                type: string
              setUp:
                description: "The installing of its driver and tools. Absent: it has none, or its clock has not started."
                nullable: true
                properties:
                  from:
                    description: When SSH first answered.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  until:
                    description: "When it ended, as the guest reports. Absent: it is under way, or the guest has not said."
                    format: date-time
                    maxLength: 40
                    nullable: true
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                required:
                - from
                type: object
              startedAt:
                description: |-
                  When the lease's clock started: when SSH first answered, or the start allowance ran out. It moves later by
                  the time that is given back for set-up.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              usageRecorded:
                description: Whether its row is in a UsageRecord.
                type: boolean
              warnedAt:
                description: When the owner was last warned of this `expiresAt`.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
            type: object
        required:
        - spec
        title: SandboxResource
        type: object
        x-kubernetes-validations:
        - message: "the name becomes a host name: use up to 63 lower-case letters, digits and hyphens"
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
        - message: lease.notBefore can change only while the sandbox is Queued
          rule: >-
            oldSelf.?status.?phase.orValue('Queued') == 'Queued' ||
            self.spec.?lease.?notBefore == oldSelf.spec.?lease.?notBefore || has(oldSelf.spec.change) &&
            !has(self.spec.change)
        - message: >-
            workspace.keepRoot can only be switched on, and only while the sandbox is
            Running
          rule: >-
            has(oldSelf.spec.template) && !oldSelf.spec.?templateApplied.orValue(false) ||
            !has(self.spec.workspace) || !has(oldSelf.spec.workspace) ||
            self.spec.workspace.?keepRoot.orValue(false) == oldSelf.spec.workspace.?keepRoot.orValue(false) &&
            has(self.spec.workspace.replaceRoot) == has(oldSelf.spec.workspace.replaceRoot) &&
            (!has(self.spec.workspace.replaceRoot) || self.spec.workspace.replaceRoot ==
            oldSelf.spec.workspace.replaceRoot) || oldSelf.?status.?phase.orValue('') ==
            'Running' && self.spec.?workspace.?keepRoot.orValue(false)
    selectableFields:
    - jsonPath: .spec.owner
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
