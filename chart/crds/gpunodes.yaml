apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.glovebox.dev
spec:
  group: glovebox.dev
  names:
    kind: GPUNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reportedAt
      name: Reported
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A node with GPUs, named after its Node.
        properties:
          spec:
            description: >-
              A node with GPUs, named after its Node. The controller makes one for each node
              of a pool.
            properties:
              maintenance:
                description: >-
                  The times for which it is booked, as by a lease of all of it. No running lease
                  is ended for them.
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
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: until must be after from
                  rule: self.all(entry, entry.from < entry.until)
              mode:
                description: "Whom its GPUs should serve. The controller converts it whenever it differs. Absent: it is left as it is."
                enum:
                - Passthrough
                - Container
                - null
                nullable: true
                type: string
              quarantine:
                description: While present, it takes no new sandbox. Running leases go on.
                nullable: true
                properties:
                  reason:
                    default: ""
                    description: Why, for whoever comes to look.
                    maxLength: 1024
                    type: string
                type: object
              quarantinedCards:
                additionalProperties:
                  type: string
                description: "With DRA: the cards that no new sandbox gets, by PCI address, each with the reason."
                type: object
              recycleRequestedAt:
                description: >-
                  Asks for the pool's recycle Job, once its leases have ended. The controller
                  removes it when done.
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
            type: object
          status:
            description: >-
              The agent writes `devices`, `reportedAt`, `bootId`, `acsOverride` and
              `checksDone`; the controller the rest.
            nullable: true
            properties:
              acsOverride:
                description: >-
                  Whether the kernel runs with `pcie_acs_override`, which makes IOMMU groups look
                  safer than they are.
                type: boolean
              baseline:
                description: The passthrough devices as they were when it was last known to be good.
                items:
                  properties:
                    address:
                      description: A device's PCI address.
                      type: string
                    linkWidth:
                      description: The lanes that it had.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    quarantined:
                      description: Whether it is quarantined. Once it is restored, it is taken as it then is.
                      type: boolean
                    uncorrectableErrors:
                      description: The errors that it had already.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              bootId:
                description: The boot of the node that the report is from.
                type: string
              checksDone:
                description: What `checksRequested` was before the agent last looked.
                format: uint32
                minimum: 0.0
                type: integer
              checksRequested:
                description: Counts the reports that the controller has asked for.
                format: uint32
                minimum: 0.0
                type: integer
              conditions:
                description: "Healthy: present once there is a report."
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
              devices:
                description: Its GPUs, and the other devices that a pool names.
                items:
                  properties:
                    address:
                      description: Its PCI address.
                      type: string
                    correctableErrors:
                      description: "PCIe errors that were corrected, with its port's, as last reported: these alone cause no report."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    driver:
                      description: "The host's driver. Empty: none."
                      type: string
                    groupMembers:
                      description: The group's other members.
                      items:
                        properties:
                          address:
                            description: Its PCI address.
                            type: string
                          class:
                            description: Its PCI class and subclass, such as `0403` for audio or `0604` for a bridge.
                            type: string
                          driver:
                            description: "The host's driver. Empty: none."
                            type: string
                        type: object
                      type: array
                    inUse:
                      description: Whether a hypervisor has it open.
                      type: boolean
                    iommuGroup:
                      description: "Its IOMMU group. Empty: there is no IOMMU."
                      type: string
                    linkWidth:
                      description: "The lanes that its link has now. 0: unknown."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    maxLinkSpeed:
                      description: >-
                        The speed that its link could have. The present speed is left out, since it
                        falls when idle.
                      type: string
                    maxLinkWidth:
                      description: The lanes that it could have.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      description: The name that people know it by.
                      type: string
                    numaNode:
                      description: Its NUMA node, where the machine has several.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    pciId:
                      description: Vendor and device.
                      type: string
                    resetMethods:
                      description: The ways that the kernel can reset it.
                      items:
                        type: string
                      type: array
                    responds:
                      description: Whether its configuration space reads as anything but all ones.
                      type: boolean
                    uncorrectableErrors:
                      description: Fatal and non-fatal PCIe errors, with its port's.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  type: object
                maxItems: 256
                type: array
              drain:
                description: "While it is Draining: the leases that it waits for."
                nullable: true
                properties:
                  leases:
                    description: How many leases are left.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  until:
                    description: When the last of them will have gone.
                    format: date-time
                    maxLength: 40
                    pattern: >-
                      ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                    type: string
                required:
                - leases
                - until
                type: object
              failedStarts:
                description: The leases that it has failed to start since the last that it did.
                items:
                  type: string
                type: array
              failedStartsByCard:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: With DRA, the same for each card, by its address.
                type: object
              maintenance:
                description: The `spec.maintenance` that has been announced.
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
              message:
                description: What is happening, or what is in the way.
                type: string
              observedGeneration:
                description: The generation of the spec that this reflects.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Where it stands. Draining waits for leases, and Blocked for an administrator.
                enum:
                - Ready
                - Quarantined
                - Draining
                - Recycling
                - Converting
                - Blocked
                - Container
                - null
                nullable: true
                type: string
              recycleJob:
                description: >-
                  The recycle Job that may exist, as `NAMESPACE/NAME`. The node takes no new
                  sandbox until it has gone.
                nullable: true
                type: string
              recyclingFromBoot:
                description: "While it is recycled: the boot that must end."
                nullable: true
                type: string
              reportedAt:
                description: "When the agent last wrote: on each change, and otherwise every ten minutes. Absent: it has no agent."
                format: date-time
                maxLength: 40
                nullable: true
                pattern: >-
                  ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                type: string
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
