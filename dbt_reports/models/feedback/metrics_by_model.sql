{{ product_metrics_at('model', ['model']) }}
