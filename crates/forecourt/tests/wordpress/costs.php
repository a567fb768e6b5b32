<?php
// Fills the site, and prints the paths of 200 of its pages.

wp_defer_term_counting(true);
update_option('blog_public', 1);
update_option('comment_previously_approved', 0);
$paths = ['/', '/page/2/', '/page/3/', '/feed/', '/comments/feed/', '/?s=story', '/wp-sitemap.xml', '/wp-sitemap-posts-post-1.xml'];
array_push($paths, '/author/ann/', '/shop/', '/shop/page/2/', '/shop/?popular', '/wp-json/wp/v2/posts', '/about/', '/sample-page/');
wp_insert_post(['post_type' => 'page', 'post_title' => 'About', 'post_status' => 'publish']);
for ($number = 1; $number <= 8; $number++) {
    $categories[] = wp_insert_term("Section $number", 'category')['term_id'];
    array_push($paths, "/category/section-$number/", "/category/section-$number/feed/", "/tag/topic-$number/", "/2020/0$number/");
}
for ($number = 1; $number <= 133; $number++) {
    $id = wp_insert_post([
        'post_title' => "Story $number", 'post_content' => "The text of story $number.", 'post_status' => 'publish', 'post_author' => 1,
        'post_date' => gmdate('Y-m-d H:i:s', strtotime('2020-01-01') + $number * 150000), 'post_category' => [$categories[$number % 8]],
    ]);
    wp_set_post_tags($id, 'Topic ' . ($number % 9));
    $paths[] = "/story-$number/";
}
wp_defer_term_counting(false);
open_shop(20);
echo implode("\n", array_merge($paths, array_map(fn (int $number): string => "/product/product-$number/", range(1, 20))));
