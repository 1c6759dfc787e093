apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.glovebox.dev
spec:
  group: glovebox.dev
  names:
    kind: UsageRecord
    plural: usagerecords
    singular: usagerecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A pool's ended leases of one UTC day, in numbered parts when they are many.
          `glovebox usage` sums them.
        properties:
          spec:
            description: A pool's ended leases of one UTC day, in numbered parts when they are many.
            properties:
              capacity:
                description: "In a day's first part: the pool's GPUs as the day began, and each change after that."
                items:
                  properties:
                    from:
                      description: When it was first seen.
                      format: date-time
                      maxLength: 40
                      pattern: >-
                        ^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$
                      type: string
                    gpus:
                      additionalProperties:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      description: The number of GPUs of each model.
                      type: object
                    perCard:
                      additionalProperties:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      description: For each of those models that is a slice, how many make one card.
                      type: object
                  required:
                  - from
                  - gpus
                  type: object
                type: array
              pool:
                description: The pool.
                type: string
              rows:
                default: ""
                description: "CSV with no header: a line for each lease, and for each request that gave up waiting. docs/usage.md has the columns."
                type: string
            required:
            - pool
            type: object
        required:
        - spec
        title: UsageRecord
        type: object
    selectableFields:
    - jsonPath: .spec.pool
    served: true
    storage: true
