apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaces.glovebox.dev
spec:
  group: glovebox.dev
  names:
    kind: Workspace
    plural: workspaces
    singular: workspace
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.owner
      name: Owner
      type: string
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .status.inUseBy
      name: In use by
      type: string
    - jsonPath: .status.unusedSince
      name: Unused for
      type: date
    - jsonPath: .status.deleteAfter
      name: Delete after
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A disk that outlives leases. Deleting it deletes its files, once no sandbox
          uses it.
        properties:
          spec:
            description: >-
              A disk that outlives leases, and that no Sandbox owns. It is made when a
              Sandbox first names it.
            properties:
              discardRoot:
                description: >-
                  The `status.root.id` of a kept root disk to delete, once no lease has the
                  workspace.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                type: string
              owner:
                description: >-
                  The Kubernetes user whose sandboxes may use it. An administrator can change
                  this while none does.
                maxLength: 320
                minLength: 1
                pattern: ^[^\x00-\x1f\x7f]+$
                type: string
              size:
                description: It can be raised. A guest sees the new size from its next start.
                maxLength: 16
                pattern: >-
                  ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                type: string
            required:
            - owner
            - size
            type: object
            x-kubernetes-validations:
            - message: a workspace can grow, but not shrink
              rule: "!quantity(self.size).isLessThan(quantity(oldSelf.size))"
          status:
            description: Where it is, who has it, and how long it stays.
            nullable: true
            properties:
              blank:
                description: >-
                  Present while it was made for a request and no guest is known to have run on
                  it. It then goes with that request.
                nullable: true
                properties:
                  hasVolume:
                    description: Whether a volume has been made for it.
                    type: boolean
                  leaseId:
                    description: The lease that has it, and may yet turn out never to have run.
                    nullable: true
                    type: string
                type: object
              conditions:
                description: "Sized: present once there is a volume, and false while that is smaller than the spec asks."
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
              deleteAfter:
                description: >-
                  When it is deleted, unless a sandbox names it before. Present only where its
                  pool has a `keepWorkspace`.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              grantedSize:
                description: >-
                  The size that it may have. That is `spec.size`, unless its owner would pass
                  `limits.storagePerUser`.
                maxLength: 16
                nullable: true
                pattern: >-
                  ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                type: string
              inUseBy:
                description: The sandbox that has it, or else the first that waits for it.
                nullable: true
                type: string
              keep:
                description: That pool's `keepWorkspace`, as last seen.
                maxLength: 32
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$
                type: string
              lastRequest:
                description: The request that last had it, which `glovebox again` repeats.
                nullable: true
                properties:
                  at:
                    description: When it was asked for.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  hadUserData:
                    description: Whether it had user data, which goes with its Sandbox.
                    type: boolean
                  sandbox:
                    description: The sandbox's name.
                    type: string
                  spec:
                    description: What it asked for, without any extension.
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
                  sshKeys:
                    description: Its owner's keys.
                    items:
                      maxLength: 4096
                      pattern: ^(ssh|ecdsa|sk)-[-a-z0-9@.]+ [A-Za-z0-9+/=]+( [^\x00-\x1f\x7f]*)?$
                      type: string
                    maxItems: 32
                    type: array
                required:
                - at
                - sandbox
                - spec
                type: object
              node:
                description: The one node that can reach its volume, if only one can.
                nullable: true
                type: string
              nodes:
                description: "The nodes that can reach its volume. Empty: all."
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this reflects.
                format: int64
                nullable: true
                type: integer
              owner:
                description: Whose its volumes are marked as. It follows `spec.owner`.
                maxLength: 320
                nullable: true
                type: string
              pool:
                description: The pool that last served it.
                nullable: true
                type: string
              root:
                description: The root disk that stays with it.
                nullable: true
                properties:
                  driver:
                    description: >-
                      The driver that its last lease had, which later ones get unless they ask for
                      another.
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
                  id:
                    description: No other root disk has this id.
                    type: string
                  image:
                    description: What it was made from.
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
                  since:
                    description: When it was made.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                  size:
                    description: Its size.
                    maxLength: 16
                    pattern: >-
                      ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                    type: string
                required:
                - id
                - image
                - since
                - size
                type: object
              rootSize:
                description: >-
                  What counts against `limits.storagePerUser` for a root disk that is kept, or is
                  about to be.
                maxLength: 16
                nullable: true
                pattern: >-
                  ^(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)$
                type: string
              runtime:
                description: The runtime that its volume was made for.
                enum:
                - KubeVirt
                - Kata
                - Qemu
                - null
                nullable: true
                type: string
              unusedSince:
                description: Since when no sandbox has named it. Absent while one does.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
              warnedAt:
                description: When its owner was told of that.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
            type: object
        required:
        - spec
        title: Workspace
        type: object
        x-kubernetes-validations:
        - message: use up to 63 lower-case letters, digits and hyphens
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
        - message: >-
            owner cannot change while a sandbox uses it, or before the controller has seen
            it
          rule: >-
            self.spec.owner == oldSelf.spec.owner || has(oldSelf.status) &&
            has(oldSelf.status.owner) && oldSelf.status.owner == oldSelf.spec.owner &&
            !has(oldSelf.status.inUseBy)
    served: true
    storage: true
    subresources:
      status: {}
