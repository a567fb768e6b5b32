<?php
// Stands in for WooCommerce, and writes as it does: the stock by its own SQL, beside a table for sorting and an order
// with a note, all in a transaction. Like the real one, it knows nothing of Forecourt.

add_action('init', function (): void {
    register_post_type('product', ['public' => true, 'has_archive' => 'shop', 'supports' => ['title', 'editor']]);
    register_post_type('shop_order');
});

add_filter('the_title', fn ($title, $id = 0) =>
    get_post_type($id) === 'product' ? "$title, " . get_post_meta($id, '_stock', true) . ' in stock' : $title, 10, 2);

add_filter('posts_clauses', function (array $clauses, WP_Query $query): array {
    global $wpdb;
    if ($query->is_main_query() && isset($_GET['popular'])) {
        $clauses['join'] .= " LEFT JOIN {$wpdb->prefix}product_lookup lookup ON $wpdb->posts.ID = lookup.product_id ";
        $clauses['orderby'] = "lookup.total_sales DESC, $wpdb->posts.ID";
    }
    return $clauses;
}, 10, 2);

function open_shop(int $count): void
{
    global $wpdb;
    $wpdb->query("CREATE TABLE {$wpdb->prefix}product_lookup (product_id BIGINT PRIMARY KEY, total_sales INT)");
    for ($number = 1; $number <= $count; $number++) {
        $id = wp_insert_post([
            'post_type' => 'product', 'post_title' => "Product $number", 'post_status' => 'publish',
            'post_date' => gmdate('Y-m-d H:i:s', 1500000000 + $number * 86400), 'meta_input' => ['_stock' => 500],
        ]);
        $wpdb->insert("{$wpdb->prefix}product_lookup", ['product_id' => $id, 'total_sales' => 0]);
    }
    flush_rewrite_rules(false);
}

function place_order(int $product): void
{
    global $wpdb;
    $wpdb->query('START TRANSACTION');
    $order = wp_insert_post(['post_type' => 'shop_order', 'post_title' => 'Order', 'post_status' => 'wc-processing']);
    add_post_meta($order, '_order_total', '10');
    $wpdb->query($wpdb->prepare("UPDATE $wpdb->postmeta SET meta_value = meta_value %+f WHERE post_id = %d AND meta_key='_stock'", -1, $product));
    $wpdb->query($wpdb->prepare("UPDATE {$wpdb->prefix}product_lookup SET total_sales = total_sales + 1 WHERE product_id = %d", $product));
    $wpdb->update($wpdb->posts, ['post_modified' => current_time('mysql')], ['ID' => $product]);
    wp_insert_comment(['comment_post_ID' => $order, 'comment_type' => 'order_note', 'comment_content' => 'Stock reduced']);
    $wpdb->query('COMMIT');
    clean_post_cache($product);
}

add_filter('comments_clauses', fn (array $clauses): array => ['where' => "{$clauses['where']} AND comment_type != 'order_note'"] + $clauses);
add_filter('comment_feed_where', fn (string $where): string => "$where AND comment_type != 'order_note'");

add_action('wp_loaded', function (): void {
    if (isset($_POST['order'])) {
        place_order(get_page_by_path($_POST['order'], OBJECT, 'product')->ID);
        exit('Thank you');
    }
});
