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
              owner:
                description: The Kubernetes user whose sandboxes may use it.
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
            - message: owner cannot change
              rule: self.owner == oldSelf.owner
            - message: a workspace can grow, but not shrink
              rule: "!quantity(self.size).isLessThan(quantity(oldSelf.size))"
          status:
            description: Where it is, who has it, and how long it stays.
            nullable: true
            properties:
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
              pool:
                description: The pool that last served it.
                nullable: true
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
    served: true
    storage: true
    subresources:
      status: {}
