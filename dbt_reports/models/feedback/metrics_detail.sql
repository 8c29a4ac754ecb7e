{{ product_metrics_at('detail', ['day', 'surface', 'model', 'experiment_id', 'arm']) }}
