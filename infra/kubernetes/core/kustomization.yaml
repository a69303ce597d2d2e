resources: [migrate.yaml, api.yaml, dispatcher.yaml, stages.yaml]
