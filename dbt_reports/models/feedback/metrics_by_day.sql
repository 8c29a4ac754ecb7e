{{ product_metrics_at('day', ['day']) }}
