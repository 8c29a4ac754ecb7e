{{ product_metrics_at('arm', ['surface', 'experiment_id', 'arm']) }}
